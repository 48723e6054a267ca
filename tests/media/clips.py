"""Small audio and image files for the tests."""

import io

import numpy as np
import pytest
import soundfile
from PIL import Image

SAMPLES = 48_123


def signal(samples=SAMPLES, channels=1, seed=0):
    noise = np.random.default_rng(seed).uniform(-0.3, 0.3, (samples, channels))
    return noise.astype(np.float32)


def encode(data, format="WAV", subtype=None, rate=16_000, **options):
    file = io.BytesIO()
    soundfile.write(file, data, rate, subtype, format=format, **options)
    return file.getvalue()


def encode_with_ffmpeg(data, format, codec, rate=16_000, **options):
    av = pytest.importorskip("av")
    file = io.BytesIO()
    with av.open(file, "w", format=format, options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        stream.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(data.T), "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            container.mux(packet)
    return file.getvalue()


def write_wav(path, samples, rate=16_000):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(signal(samples), rate=rate))
    return path


def picture(format="PNG", size=(400, 32), orientation=None, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()
