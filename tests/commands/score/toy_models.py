"""Models whose right reading is known: a level of grey or of signal stands for each class."""

import numpy as np
from PIL import Image

TOKENS = "-abcdefg "  # the blank first
LEVELS = np.linspace(0, 1, len(TOKENS), dtype=np.float32)
SHARPNESS = 640  # a margin of 10 between neighbours
PIXELS, SAMPLES = 4, 160  # to a frame
heard = []


def levels(text):
    """Two frames for each token, and a blank between them."""
    return LEVELS[[TOKENS.index(token) for token in "-" + "".join(f"{t}{t}-" for t in text)]]


def line(text, height=8):
    grey = np.round(255 * levels(text)).astype(np.uint8)
    return Image.fromarray(np.tile(grey.repeat(PIXELS), (height, 1)))


def wave(text):
    return levels(text).repeat(SAMPLES)


def logits(values):
    return -np.minimum(SHARPNESS * (values[:, None] - LEVELS) ** 2, 10)


def read(image):
    return logits(np.asarray(image.convert("L"))[0, PIXELS // 2 :: PIXELS] / 255)


def read_aloud(image):
    print("reading", flush=True)
    return read(image)


def read_probabilities(image):
    shares = np.exp(read(image))
    return shares / shares.sum(axis=1, keepdims=True)


def read_transposed(image):
    return read(image).T


def hear(samples):
    heard.append(len(samples))
    return logits(samples[SAMPLES // 2 :: SAMPLES])[None]


def read_wide(image):
    assert image.width > 100, "too narrow"
    return read(image)


def read_with_length(image):
    return read(image), image.width // PIXELS


def leave(_):
    raise SystemExit(0)


def fail(_):
    raise ValueError("no weights")


def save_onnx(path, shape, paddle=False):
    """`read` or `hear` as a graph. As PP-OCR it takes [-1, 1], and looks at the first channel."""
    import onnx

    if len(shape) == 2:
        first = "v = Slice(x, half, far, one, step)"
    else:
        rows = "g = Gather<axis=1>(x, zero) r = Gather<axis=1>(g, zero)"
        if shape[3] in (1, 3):
            rows = "g = Gather<axis=3>(x, zero) r = Gather<axis=1>(g, zero)"
        first = f"{rows} v = Slice(r, half, far, one, step)"
    step = SAMPLES if len(shape) == 2 else PIXELS
    centres = 2 * LEVELS - 1 if paddle else LEVELS
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        toy (float[{",".join(map(str, shape))}] x) => (float[N, T, V] y)
        <int64 zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] step = {{{step}}},
         int64[1] half = {{{step // 2}}}, int64[1] far = {{1000000000}}, float floor = {{-10}},
         float sharpness = {{{-SHARPNESS / (4 if paddle else 1)}}},
         float[{len(LEVELS)}] centres = {{{",".join(map(str, centres))}}}>
        {{
            {first} u = Unsqueeze(v, two) d = Sub(u, centres) q = Mul(d, d) s = Mul(q, sharpness)
            m = Max(s, floor) y = {"Softmax<axis=2>" if paddle else "Identity"}(m)
        }}""")
    if paddle:
        onnx.helper.set_model_props(model, {"character": "\n".join(TOKENS[1:-1])})
    onnx.save(model, path)
