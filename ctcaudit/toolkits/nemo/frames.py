"""Translate NeMo's front ends and encoders into the stages of a frame rule.

A setting that changes the length in a way not modelled here is refused, since a near miss would
give wrong verdicts on the very samples that matter.
"""

from collections.abc import Callable, Collection

from ctcaudit.frame_rules.rule import DEFAULT_SAMPLE_RATE
from ctcaudit.toolkits.config import Config

_HALVING = "conv:k=3,s=2,p=1"
_CAUSAL = ("striding", "dw_striding", "striding_conv1d")
_STACKING = ("stacking", "stacking_norm")
_SUBSAMPLINGS = (*_CAUSAL, *_STACKING, "dw_striding_conv1d", "vggnet")


def model_stages(model: Config, dataset: Config) -> tuple[list[str], int]:
    """Return the stages from audio samples to output frames, and the sample rate."""
    front_end = model.section("preprocessor")
    rate = front_end.whole("sample_rate", DEFAULT_SAMPLE_RATE)
    stages = _FRONT_ENDS[class_name(front_end, _FRONT_ENDS)](front_end, rate)
    encoder = model.section("encoder")
    stages += _ENCODERS[class_name(encoder, _ENCODERS)](encoder)
    # The loader resamples to its own rate, whatever the front end believes.
    return stages, dataset.whole("sample_rate", model.whole("sample_rate", rate))


def class_name(part: Config, known: Collection[str]) -> str:
    """Return the NeMo class that a section's `_target_` names, or raise if it is not `known`."""
    target = str(part.get("_target_"))
    if not target.startswith("nemo.") or (name := target.rpartition(".")[2]) not in known:
        raise part.refusal("_target_")
    return name


def _spectrogram(front_end: Config, rate: int) -> list[str]:
    hop = int(min(front_end.number("window_stride", 0.01), 1) * rate)
    hop = front_end.whole("n_window_stride", hop)
    size = front_end.whole("n_fft", 512)
    padding = (size - hop) // 2 if front_end.switch("exact_pad") else size // 2
    lost = size - 2 * padding
    return [f"window:k={hop + lost},s={hop}" if lost else f"window:s={hop}"]


def _wav2vec(front_end: Config, rate: int) -> list[str]:
    layers = (front_end.section(f"conv_layers.{n}") for n in range(front_end.count("conv_layers")))
    return [f"conv:k={each.whole('kernel_size', 0)},s={each.whole('stride', 0)}" for each in layers]


def _subsampling(encoder: Config) -> list[str]:
    factor = encoder.whole("subsampling_factor", 4, least=-1)
    kind = encoder.get("subsampling") if encoder.has("subsampling") else "striding"
    if factor <= 1 or not kind:
        return []
    if encoder.choice("subsampling", _SUBSAMPLINGS, kind) in _STACKING:
        return [f"div:s={factor}"]  # the padding of a batch can add one frame
    causal = encoder.switch("causal_downsampling") and kind in _CAUSAL
    layer = f"add:n=1 {_HALVING}" if causal else _HALVING  # it pads by 2 and 1, not by 1 and 1
    return [layer] * (factor.bit_length() - 1)


def _conformer(encoder: Config) -> list[str]:
    factor = encoder.whole("reduction_factor", 1)
    reduction = encoder.choice("reduction", (None, "striding", "pooling"))
    if reduction == "pooling":  # NeMo pools once, but divides the length once for each halving
        return _subsampling(encoder) + [f"div:s={factor}"] * (factor.bit_length() - 1)
    return _subsampling(encoder) + [_HALVING] * (factor.bit_length() - 1 if reduction else 0)


def _jasper(encoder: Config) -> list[str]:
    """Return the stages of a Jasper-style encoder. Kernels are padded, so only strides count."""
    encoder.choice("conv_mask", [True], True)
    stages = []
    for block in (encoder.section(f"jasper.{n}") for n in range(encoder.count("jasper"))):
        stride = block.whole("stride.0" if isinstance(block.get("stride"), list) else "stride", 0)
        if stride > 1:
            block.choice("future_context", [-1], -1)
            times = 1 if block.get("stride_last") else block.whole("repeat", 1)
            stages.append(f"ceil:s={stride},times={times}")
    return stages


_FRONT_ENDS: dict[str, Callable[[Config, int], list[str]]] = {
    "AudioToMelSpectrogramPreprocessor": _spectrogram,
    "ConvFeatureEncoder": _wav2vec,
}
_ENCODERS: dict[str, Callable[[Config], list[str]]] = {
    "ConformerEncoder": _conformer,
    "ConvASREncoder": _jasper,
    "ParallelConvASREncoder": _jasper,
    "RNNEncoder": _subsampling,
    "SqueezeformerEncoder": _subsampling,  # it halves time in its middle, but reports this length
    "Wav2VecTransformerEncoder": lambda encoder: [],
}
