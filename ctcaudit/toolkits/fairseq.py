"""The trainer of fairseq, for fine-tuning wav2vec 2.0, data2vec and HuBERT with a CTC loss."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctcaudit.errors import InputError
from ctcaudit.frame_rules import PRESETS
from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.frame_rules.stages import format_stages
from ctcaudit.labels.vocabulary import Vocabulary, numbered
from ctcaudit.manifests import Manifest, ManifestOptions
from ctcaudit.report.findings import LeftOut
from ctcaudit.toolkits.token_table import TokenTableTrainer
from ctcaudit.toolkits.trainer import Dropped, ModelRequest, Samples, Trainer
from ctcaudit.util.text import read_text, split_lines

_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_ENCODER = LeftOut("model.w2v_path was not read, so its convolutions are taken as wav2vec 2.0's")
_CROPS = LeftOut("the cropping of batches without task.pad_audio was not judged")


@dataclass(frozen=True, kw_only=True)
class Fairseq(TokenTableTrainer):
    """The fairseq trainer. Its length limits apply to the sample counts in the manifest.

    labels:  the label file's extension.
    longest: the setting that drops long clips, and its value.
    """

    toolkit: str = "fairseq"
    labels: str
    shortest: float
    longest: tuple[str, float]

    def manifest_options(self, options: ManifestOptions) -> ManifestOptions:
        """Select the label file that the recipe names."""
        return replace(options, label_file=self.labels)

    def for_manifest(self, manifest: Manifest) -> Trainer:
        """Use the dictionary beside the manifest, since recipes usually leave `task.data` open."""
        path = manifest.folder / f"dict.{self.labels}.txt"
        if isinstance(self.table, Vocabulary) or not os.path.isfile(path):
            return self
        return replace(self, table=_dictionary(path), files=(*self.files, path))

    def dropped(self, samples: Samples) -> Iterator[Dropped]:
        """Drop clips that are too short, too long, or larger than a whole batch may be."""
        sizes = samples.seconds * samples.rule.sample_rate
        if "samples" in samples.rows.column_names:
            sizes = samples.rows["samples"].to_numpy()
        least, (setting, most) = self.shortest, self.longest
        yield Dropped(
            "task.min_sample_size", f"have under {least:,.0f} audio samples", sizes < least
        )
        yield Dropped(setting, f"have over {most:,.0f} audio samples", sizes > most)


def load(request: ModelRequest) -> Trainer | None:
    """Return the trainer for a fairseq Hydra configuration."""
    recipe, task = request.config, request.config.section("task")
    if not (task.has("_name") and recipe.has("criterion._name")):
        return None
    if (criterion := recipe.get("criterion._name")) != "ctc":
        raise recipe.no_ctc_head(f"criterion._name is {criterion}")
    is_hubert = (
        task.choice("_name", ["audio_finetuning", "audio_pretraining", "hubert_pretraining"])
        == "hubert_pretraining"
    )
    recipe.choice("model._name", ["wav2vec_ctc", "hubert_ctc"])
    task.choice("autoregressive", [False], False)
    labels = task.get("labels.0" if is_hubert else "labels")
    if not isinstance(labels, str) or not labels.isalnum():
        raise task.refusal(
            "labels", "Give the label file's extension, as in --set task.labels=ltr."
        )
    crop = f"cap:w={task.whole('max_sample_size', 1)}" if task.get("max_sample_size") else ""
    crops_batches = is_hubert and not task.switch("pad_audio")
    rule = request.rule(
        crop,
        format_stages(PRESETS["wav2vec2"].stages),
        sample_rate=request.sample_rate or task.whole("sample_rate", DEFAULT_SAMPLE_RATE),
        blank=0,
        caveats=(_ENCODER, _CROPS) if crops_batches else (_ENCODER,),
    )
    folder = "label_dir" if is_hubert else "target_dictionary"
    path = task.file(folder if task.get(folder) else "data", f"dict.{labels}.txt")
    limit = "task.max_keep_size" if is_hubert else "dataset.max_tokens"
    return Fairseq(
        rule=rule,
        tokenizer="words",
        table=_dictionary(path) if path else "task.data",
        files=(path,) if path else (),
        labels=labels,
        shortest=task.number("min_sample_size", 0),
        longest=(limit, recipe.number(limit, np.inf)),
    )


def _dictionary(path: Path) -> Vocabulary:
    """Read a dictionary with a token and its count on each line. The blank is `<s>`."""
    lines = (
        line.rstrip().removesuffix(" #fairseq:overwrite")
        for line in split_lines(read_text(path)[0])
    )
    tokens = [*_SPECIALS, *(line.rpartition(" ")[0] for line in lines if line)]
    if "" in tokens:
        raise InputError(
            f"{path} has a line that is not a token and its count", "Write each line as in: E 4860"
        )
    return Vocabulary(str(path), "fairseq, ids from 4", numbered(tokens), len(tokens), 0, 3)
