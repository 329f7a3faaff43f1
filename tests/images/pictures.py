"""Pictures for the tests, drawn on the spot."""

import io

import numpy as np
from PIL import Image, ImageDraw


def scene(size=(480, 320)):
    """A picture that looks different under every turn and mirroring."""
    width, height = size
    ramp = Image.linear_gradient("L")
    image = Image.merge("RGB", (ramp, ramp.rotate(90), ramp.rotate(180))).resize(size)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, width // 4, height // 3), fill="red")
    draw.ellipse((width // 2, height // 2, width * 0.9, height * 0.8), fill="black")
    return image


def noise(size, seed=0):
    width, height = size
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()
