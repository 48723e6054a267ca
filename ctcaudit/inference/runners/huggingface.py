"""Run a Hugging Face CTC model on batches of audio clips.

Only weights and settings are read. The code that runs is always that of transformers itself.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.devices import parse_device
from ctcaudit.errors import CtcAuditError, DeviceError, InputError, import_extra
from ctcaudit.frame_rules.rule import FrameRule
from ctcaudit.inference.runners.runner import Output, first_line, hash_files
from ctcaudit.util.hub import download, read_json_object

_WEIGHTS = (
    ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"),
)
_BESIDES_WEIGHTS = ("*config.json", "adapter_model.*")
_TRAINING_ONLY = "masked_spec_embed"

# After their feature encoder these have one convolution, whose masked input is zeroed, and masked
# attention. Other families let padding leak through stacked convolutions or pooling.
_MASKED_FAMILIES = ("hubert", "unispeech", "unispeech-sat", "wav2vec2", "wavlm")
_LEAKY_OPTIONS = ("add_adapter", "conv_pos_batch_norm")


class HuggingFaceRunner:
    """A `Runner` for a transformers model. It imports torch and loads the weights on first use."""

    takes = "audio"

    def __init__(self, rule: FrameRule, device: str, threads: int | None) -> None:
        assert rule.files
        self._files = files = rule.files
        self._rule, self._asked_device, self._threads = rule, device, threads
        self.name, self.sample_rate = rule.name, rule.sample_rate
        config = files.settings("config.json")
        if "quantization_config" in config:  # transformers may fetch kernels for these
            raise InputError(f"{files.name} is quantized", "Name the model that it was made from.")
        self.can_pad = config.get("model_type") in _MASKED_FAMILIES and not any(
            map(config.get, _LEAKY_OPTIONS)
        )
        saved_language = files.settings("tokenizer_config.json").get("target_lang")
        self._adapter = None if files.language == saved_language else files.language
        if self._adapter and not config.get("adapter_attn_dim"):
            raise InputError(
                f"{files.name} has no adapters for languages", "Leave out target_lang."
            )

    @cached_property
    def device(self) -> str:
        """The device, chosen on first use, since workers may have GPUs that this machine lacks."""
        return _choose_device(self._asked_device)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the settings, which does not depend on the folder's name."""
        files = self._files
        paths = {*self._weights, *(p for name in _BESIDES_WEIGHTS for p in files.folder.glob(name))}
        # The config and the index of shards may name weights in files of any name.
        if named := files.settings("config.json").get("transformers_weights"):
            paths.add(files.folder / str(named))
        for index in [path for path in paths if path.name.endswith(".index.json")]:
            shards = read_json_object(index).get("weight_map", {})
            paths.update(files.folder / str(shard) for shard in shards.values())
        return hash_files(sorted(paths))

    def run(self, inputs: Sequence[np.ndarray]) -> list[Output]:
        """Return the output for each clip, as if it had been run alone."""
        step = 1 / (self._rule.frames_per_second or 1)
        return [  # some front ends add a frame that the model's own loss leaves out
            Output(logits[: self._rule.frames_of(len(clip))], step)
            for logits, clip in zip(self._logits(inputs), inputs, strict=True)
        ]

    def _logits(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        extractor, _ = self._loaded
        import torch

        with np.errstate(all="ignore"):  # a clip that holds NaN gets NaN, and is reported so
            inputs = [
                extractor(c, sampling_rate=self.sample_rate, return_tensors="pt") for c in clips
            ]
        try:
            with torch.inference_mode(), _quietly():
                if self.can_pad and len(clips) > 1:
                    outputs = self._run_padded([each["input_values"][0] for each in inputs])
                else:
                    outputs = self._run_by_length(inputs)
        except (MemoryError, RuntimeError) as error:
            longest = max(map(len, clips)) / self.sample_rate
            raise CtcAuditError(
                f"{self._files.name} failed on clips of up to {longest:.2f} s: {first_line(error)}",
                "If memory ran out, lower --batch-seconds. The samples scored so far are kept.",
            ) from error
        return [each.float().cpu().numpy() for each in outputs]

    def _run_padded(self, waves: list[Any]) -> list[Any]:
        """Run the clips as one masked batch.

        The feature encoder may normalize over all of time, so it gets one clip at a time.
        """
        import torch
        from torch.nn.utils.rnn import pad_sequence

        _, model = self._loaded
        encoder = model.base_model.feature_extractor
        features = [encoder(wave[None].to(self.device))[0].T for wave in waves]
        values = pad_sequence(waves, batch_first=True).to(self.device)
        mask = pad_sequence([torch.ones(len(w), dtype=torch.long) for w in waves], batch_first=True)
        encoder.forward = lambda _: pad_sequence(features, batch_first=True).transpose(1, 2)
        try:
            logits = model(values, attention_mask=mask.to(self.device)).logits
        finally:
            del encoder.forward
        return [rows[: len(own)] for rows, own in zip(logits, features, strict=True)]

    def _run_by_length(self, inputs: list[Any]) -> list[Any]:
        """Run inputs of equal shape together, so that nothing is padded."""
        import torch

        _, model = self._loaded
        groups: dict[Any, list[int]] = {}
        for n, each in enumerate(inputs):
            groups.setdefault(each[model.main_input_name].shape, []).append(n)
        outputs: dict[int, Any] = {}
        for members in groups.values():
            names = inputs[members[0]]
            batch = {k: torch.cat([inputs[n][k] for n in members]).to(self.device) for k in names}
            outputs.update(zip(members, model(**batch).logits, strict=True))
        return [outputs[n] for n in range(len(inputs))]

    @cached_property
    def _weights(self) -> list[Path]:
        found = self._first_of(_WEIGHTS, "Save the trained model there with save_pretrained.")
        if self._adapter:
            kinds = [(f"adapter.{self._adapter}.{suffix}",) for suffix in ("safetensors", "bin")]
            found += self._first_of(kinds, "Name a language that the model has an adapter for.")
        return found

    def _first_of(self, kinds: Sequence[Sequence[str]], hint: str) -> list[Path]:
        name, folder = self._files.name, self._files.folder
        for patterns in kinds:
            if not os.path.exists(os.path.expanduser(name)) and not self._files.has(patterns[0]):
                download(name, patterns, commit=folder.name)  # beside the settings
            if found := sorted(path for pattern in patterns for path in folder.glob(pattern)):
                return found
        raise InputError(f"{name} has no {kinds[0][0]} and no {kinds[1][0]}", hint)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        torch = import_extra("torch", "score", "score")
        library = import_extra("transformers", "score", "score")
        if self._threads:
            torch.set_num_threads(self._threads)
        name, folder = self._files.name, self._weights[0].parent  # downloads them if need be
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            with _quietly():
                extractor = library.AutoFeatureExtractor.from_pretrained(folder, **local)
                model, loading = library.AutoModelForCTC.from_pretrained(
                    folder,
                    dtype=torch.float32,
                    weights_only=True,
                    attn_implementation=None,  # a config can name a kernel on the hub
                    output_loading_info=True,
                    **local,
                )
                if self._adapter:
                    model.load_adapter(self._adapter, local_files_only=True)
        except Exception as error:  # transformers and its readers share no base class
            raise InputError(
                f"transformers cannot load {name}: {first_line(error)}",
                "Save the model and its processor with save_pretrained. Models that bring their "
                "own code are not run: wrap them in a function, and give --model module:function.",
            ) from error
        if missing := sorted(k for k in loading["missing_keys"] if _TRAINING_ONLY not in k):
            raise InputError(
                f"{name} has no weights for {missing[0]}, so its output would be random",
                "Name a model that is fine-tuned with CTC, not one that is only pretrained.",
            )
        return extractor, model.to(self.device).eval()


def _choose_device(device: str) -> str:
    index = parse_device(device)
    if device == "cpu":
        return "cpu"
    gpus = import_extra("torch", "score", "score").cuda.device_count()
    if index is None:
        return "cuda:0" if gpus else "cpu"
    if index >= gpus:
        raise DeviceError(
            f"torch sees no cuda:{index}", "Install a CUDA build of torch, or give --device cpu."
        )
    return f"cuda:{index}"


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the progress bars of transformers, and its warnings, whose causes we check."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
