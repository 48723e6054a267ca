"""A Keras training in which one label is too long for its image, though every loss is finite.

KERAS_BACKEND=jax ctcaudit run examples/keras_training.py

It also runs on TensorFlow and on torch.
"""

import keras
import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT, LONGEST = 48, 12, 8  # the model gives a frame for every 4 pixels, so 12 frames


def render(text):
    image = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(image).text((0, 0), text, 255)
    return np.asarray(image, "float32").T / 255


texts = [str(number) for number in np.random.default_rng(0).integers(100, 99999, 256)]
texts[200] = "70000000"  # 8 digits and 6 repeats need 14 frames
images = np.stack([render(text) for text in texts])
labels = np.array(
    [[int(digit) + 1 for digit in text] + [0] * (LONGEST - len(text)) for text in texts]
)

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((WIDTH, HEIGHT)),
        keras.layers.Conv1D(64, 8, strides=4, padding="same", activation="relu"),
        keras.layers.Dense(11),
    ]
)
model.compile(keras.optimizers.Adam(1e-2), keras.losses.CTC())
model.fit(images, labels, batch_size=16, epochs=2, verbose=2)
