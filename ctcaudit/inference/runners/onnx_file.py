"""Run an ONNX model on images of text lines or on waveforms."""

import math
import mmap
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ctcaudit.ctc.batch import ScoreKind
from ctcaudit.ctc.devices import parse_device
from ctcaudit.errors import DeviceError, InputError, import_extra
from ctcaudit.inference.runners.runner import (
    FailedOnInput,
    Output,
    as_output,
    first_line,
    hash_files,
)
from ctcaudit.options.groups import ModelRunOptions

_USE_A_FUNCTION = "Wrap the model in a function, and give --model module:function."
# In the protobuf, an external tensor has the key "location", and then the length of a file's name.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
_CHANNELS = {1: "L", 3: "RGB"}
_PADDLE_HEIGHT, _PADDLE_LEAST_WIDTH = 48, 320


@dataclass(frozen=True)
class LineInput:
    """The preprocessing that turns the image of a line into a model's input.

    width:       None if the model takes any. Otherwise a line is stretched to it, unless `paddle`.
    pixel_range: the values of black and of white.
    paddle:      as PaddleOCR does it: blue comes first, and a short line is padded with zeros.
    """

    height: int
    width: int | None
    channels: int
    channels_last: bool
    pixel_range: tuple[float, float]
    paddle: bool

    def prepare(self, image: Any) -> tuple[np.ndarray, float]:
        """Return a batch of one, and its width, padding included, in the pixels of `image`."""
        from PIL.Image import Resampling

        scaled = math.ceil(image.width * self.height / image.height)
        if self.width:
            scaled = min(scaled, self.width) if self.paddle else self.width
        width = self.width or (max(scaled, _PADDLE_LEAST_WIDTH) if self.paddle else scaled)
        line = image.convert(_CHANNELS[self.channels])
        pixels = np.atleast_3d(line.resize((scaled, self.height), Resampling.BILINEAR))
        black, white = self.pixel_range
        values = np.zeros((1, self.height, width, self.channels), np.float32)
        values[0, :, :scaled] = black + (white - black) / 255 * pixels.astype(np.float32)
        values = values[..., ::-1] if self.paddle else values
        values = values if self.channels_last else values.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(values), image.width * width / scaled


@dataclass(frozen=True)
class OnnxRunner:
    """A `Runner` for an ONNX file. `line` is None for audio; `tokens` is a PP-OCR dictionary."""

    name: str
    path: Path
    asked_device: str
    threads: int | None
    sample_rate: int = 0
    kind: ScoreKind = "logits"
    line: LineInput | None = None
    tokens: tuple[str, ...] = ()

    @property
    def takes(self) -> str:
        """The kind of input, inferred from the input's shape."""
        return "image" if self.line else "audio"

    @cached_property
    def device(self) -> str:
        """The device that the session actually runs on."""
        on_gpu = self._session.get_providers()[0] == "CUDAExecutionProvider"
        return f"cuda:{parse_device(self.asked_device) or 0}" if on_gpu else "cpu"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the file, of its external weights, and of the preprocessing."""
        return hash_files(self._files, repr((self.sample_rate, self.kind, self.line)))

    def run(self, inputs: Sequence[Any]) -> list[Output]:
        """Run the inputs one at a time, since padding to a common width changes the scores."""
        return list(map(self._run_one, inputs))

    def _run_one(self, given: Any) -> Output:
        line, session = self.line, self._session
        values, size = line.prepare(given) if line else (given[None], len(given) / self.sample_rate)
        try:
            scores = session.run(None, {session.get_inputs()[0].name: values})[0]
        except Exception as error:  # onnxruntime's errors share no base class
            raise FailedOnInput(
                f"{self.name} failed on an input of shape {values.shape}: {first_line(error)}",
                _USE_A_FUNCTION,
            ) from error
        return as_output(np.asarray(scores), self.kind, self.name, size)

    @cached_property
    def _files(self) -> list[Path]:
        """The model's file, and those in which it keeps weights."""
        names = set()
        # A file that cannot be read or is empty is reported when onnxruntime loads it.
        with (
            suppress(OSError, ValueError),
            open(self.path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            for end, length in [(found.end(), found[1]) for found in _LOCATION.finditer(data)]:
                size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(length))  # a varint
                names.add(data[end : end + size].decode(errors="replace"))
        return [self.path, *filter(os.path.isfile, map(self.path.parent.joinpath, sorted(names)))]

    @property
    def _session(self) -> Any:
        version = tuple((each.st_size, each.st_mtime_ns) for each in map(os.stat, self._files))
        return _open_session(self.name, self.path, version, self.asked_device, self.threads)


def open_onnx(name: str, options: ModelRunOptions) -> OnnxRunner:
    """Open an ONNX file. The options must supply the preprocessing that the file does not state."""
    kind, height, pixel_range = options.input, options.height, _pixel_range(options.pixel_range)
    runner = OnnxRunner(name, Path(name).expanduser().absolute(), options.device, options.threads)
    if not runner.path.is_file():
        raise InputError(f"--model {name} is not a file", "Check the path.")
    session = runner._session
    inputs = session.get_inputs()
    if len(inputs) != 1 or inputs[0].type != "tensor(float)" or len(inputs[0].shape) not in (2, 4):
        listed = ", ".join(f"{each.name} ({each.type}, {len(each.shape)} axes)" for each in inputs)
        raise InputError(
            f"{name} takes {listed or 'nothing'}, not one float32 image or waveform",
            _USE_A_FUNCTION,
        )
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
    if len(shape) == 2:
        if options.sample_rate is None:
            raise InputError(f"{name} does not state the rate of its audio", "Give --sample-rate.")
        return replace(runner, sample_rate=options.sample_rate, kind=kind or "logits")
    if characters := session.get_modelmeta().custom_metadata_map.get("character"):
        # Not splitlines: a dictionary may hold characters that Unicode counts as line ends.
        tokens = ("<blank>", *characters.replace("\r\n", "\n").removesuffix("\n").split("\n"), " ")
        height = height or shape[2] or _PADDLE_HEIGHT
        line = _line_input(name, shape, height, pixel_range or (-1, 1), paddle=True)
        return replace(runner, kind=kind or "probs", line=line, tokens=tokens)
    line = _line_input(name, shape, height, pixel_range, paddle=False)
    return replace(runner, kind=kind or "logits", line=line)


def _pixel_range(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        black, white = map(float, text.split(","))
    except ValueError:
        black = white = math.nan
    if not 0 < abs(white - black) < math.inf:
        raise InputError(
            f"--pixel-range is {text}", "Give the values of black and white, as in 0,1 or 0,255."
        )
    return black, white


def _line_input(
    name: str,
    shape: list[int | None],
    height: int | None,
    pixel_range: tuple[float, float] | None,
    paddle: bool,
) -> LineInput:
    channels_last = shape[1] not in _CHANNELS
    channels, own_height, width = (shape[3], *shape[1:3]) if channels_last else shape[1:]
    if channels is None or channels not in _CHANNELS:
        raise InputError(f"{name} has no input axis of 1 or 3 colour channels", _USE_A_FUNCTION)
    if height and own_height and height != own_height:
        raise InputError(f"{name} takes images {own_height} pixels high", "Leave out --height.")
    if not (height := height or own_height):
        raise InputError(f"{name} does not state the height of its images", "Give --height.")
    if pixel_range is None:
        raise InputError(
            f"{name} does not state the range of its pixels",
            "Give the values of black and white, as in --pixel-range 0,1 or --pixel-range=-1,1.",
        )
    return LineInput(height, width, channels, channels_last, pixel_range, paddle)


@lru_cache(maxsize=1)
def _open_session(name: str, path: Path, version: object, device: str, threads: int | None) -> Any:
    runtime = import_extra("onnxruntime", "onnx", "an ONNX model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 4  # every error is raised as well
    index, providers = parse_device(device), list[Any](["CPUExecutionProvider"])
    has_cuda = "CUDAExecutionProvider" in runtime.get_available_providers()
    if device != "cpu" and has_cuda:
        if hasattr(runtime, "preload_dlls"):  # from 1.21, it finds the libraries of pip's wheels
            runtime.preload_dlls()
        # The default search for convolution algorithms would be repeated for each input width.
        cuda = {"device_id": index or 0, "cudnn_conv_algo_search": "HEURISTIC"}
        providers.insert(0, ("CUDAExecutionProvider", cuda))
    try:
        session = runtime.InferenceSession(path, options, providers)
    except Exception as error:  # onnxruntime's errors share no base class
        raise InputError(
            f"onnxruntime cannot load {name}: {first_line(error)}", "Export the model again."
        ) from error
    if index is not None and session.get_providers()[0] != "CUDAExecutionProvider":
        remedy = (
            "Install the CUDA and cuDNN libraries with pip install 'onnxruntime-gpu[cuda,cudnn]'"
            if has_cuda
            else "Uninstall onnxruntime and install onnxruntime-gpu"
        )
        raise DeviceError(
            f"onnxruntime cannot use cuda:{index}", f"{remedy}, or give --device cpu."
        )
    return session
