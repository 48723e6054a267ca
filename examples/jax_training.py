"""A JAX training in which one image is too narrow for its label, and optax's loss stays finite.

ctcaudit run examples/jax_training.py
"""

import jax
import numpy as np
import optax
from PIL import Image, ImageDraw

WIDTH, HEIGHT, STRIDE, LONGEST, BATCH = 48, 12, 4, 5, 16


def render(text):
    image = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(image).text((0, 0), text, 255)
    return np.asarray(image, "float32").T / 255


texts = [str(number) for number in np.random.default_rng(0).integers(100, 99999, 256)]
widths = np.array([6 * len(text) + 16 for text in texts])
texts[200], widths[200] = "4477", 20  # 4 digits and 2 repeats need 6 frames, and this gives 5
images = np.stack([render(text) for text in texts])
labels = np.array(
    [[int(digit) + 1 for digit in text] + [0] * (LONGEST - len(text)) for text in texts]
)
optimizer = optax.adam(1e-2)


def loss(weights, images, widths, labels):
    hidden = jax.lax.conv_general_dilated(
        images, weights["kernel"], [STRIDE], "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )
    logits = jax.nn.relu(hidden) @ weights["output"] + weights["bias"]
    is_padding = np.arange(WIDTH // STRIDE) >= widths[:, None] // STRIDE
    return optax.ctc_loss(logits, 1.0 * is_padding, labels, 1.0 * (labels == 0)).mean()


@jax.jit
def step(weights, state, *batch):
    value, gradient = jax.value_and_grad(loss)(weights, *batch)
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(weights, updates), state, value


random = np.random.default_rng(0)
shapes = {"kernel": (8, HEIGHT, 64), "output": (64, 11), "bias": (11,)}
weights = {name: random.normal(0, 0.1, shape).astype("float32") for name, shape in shapes.items()}
state = optimizer.init(weights)
for epoch in range(2):
    for rows in random.permutation(len(texts)).reshape(-1, BATCH):
        weights, state, value = step(weights, state, images[rows], widths[rows], labels[rows])
    print(f"epoch {epoch}: loss {value:.3f}")
