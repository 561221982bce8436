"""Random textures for the surfaces of generated scenes."""

from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jaxtrack.errors import InputError

TEXTURE_SIDE = 512
PHOTOGRAPH_NAMES = (
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "grass.png"),
    *("gravel.png", "hubble_deep_field.jpg", "ihc.png", "retina.jpg", "rocket.jpg", "text.png"),
)
"""Files in scikit-image's wheel that are free of copyright restrictions. The model card credits each."""

RgbImage = UInt8[np.ndarray, "_ _ 3"]


def generate_texture(rng: np.random.Generator, index: int, photographs: Sequence[RgbImage] = ()) -> RgbImage:
    """Generate a square texture. `index` cycles through the styles; half are crops of any `photographs`."""
    generators = [
        _generate_dead_leaves,
        _generate_noise_texture,
        _generate_dead_leaves,
        _generate_periodic_texture,
    ]
    if photographs:
        generators += [_crop_photograph] * 4
    return generators[index % len(generators)](rng, photographs)


def read_photographs() -> list[RgbImage]:
    """Read `PHOTOGRAPH_NAMES` from the installed scikit-image."""
    if find_spec("skimage") is None:
        raise InputError("data.photographs needs scikit-image: install it, or set photographs = false")
    directory = files("skimage") / "data"
    return [np.asarray(cv2.imread(str(directory / name), cv2.IMREAD_COLOR_RGB)) for name in PHOTOGRAPH_NAMES]


def read_texture_images(directory: Path, max_count: int, rng: np.random.Generator) -> list[RgbImage]:
    """Read a random choice of at most `max_count` of the JPEG and PNG images under `directory`."""
    paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in (".jpg", ".jpeg", ".png") and not path.name.startswith(".")
    )
    if not paths:
        raise InputError(f"data.texture_directory must hold JPEG or PNG images, and {directory} has none.")
    return [_read_texture_image(paths[index]) for index in rng.permutation(len(paths))[:max_count]]


def _read_texture_image(path: Path) -> RgbImage:
    """Read an image, and limit its shorter side to `2 * TEXTURE_SIDE`, the most that a crop can use."""
    image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if image is None or min(image.shape[:2]) < 2:
        raise InputError(f"{path} in data.texture_directory is not a readable image of at least 2 × 2 px.")
    scale = min(2 * TEXTURE_SIDE / min(image.shape[:2]), 1)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _crop_photograph(rng: np.random.Generator, photographs: Sequence[RgbImage]) -> RgbImage:
    photograph = np.rot90(photographs[int(rng.integers(len(photographs)))], int(rng.integers(4)))
    side = int(min(photograph.shape[:2]) * rng.uniform(0.5, 1))
    top, left = (rng.integers(extent - side + 1) for extent in photograph.shape[:2])
    interpolation = cv2.INTER_AREA if side > TEXTURE_SIDE else cv2.INTER_CUBIC
    return cv2.resize(
        photograph[top : top + side, left : left + side].copy(),
        (TEXTURE_SIDE, TEXTURE_SIDE),
        interpolation=interpolation,
    )


def _generate_fractal_noise(rng: np.random.Generator, channel_count: int) -> Float[np.ndarray, "S S C"]:
    """Return noise with zero mean, unit variance and detail in every octave, as natural images have."""
    noise: np.ndarray = np.zeros((2, 2, channel_count), np.float32)
    weight, falloff = 1.0, rng.uniform(0.55, 1.1)
    for side in (2**octave for octave in range(2, TEXTURE_SIDE.bit_length())):
        noise = cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC).reshape(
            side, side, channel_count
        )
        noise = noise + weight * rng.standard_normal(noise.shape, np.float32)
        weight *= falloff
    return (noise - noise.mean()) / noise.std()


def _sample_palette(rng: np.random.Generator, count: int) -> Float[np.ndarray, "colors 3"]:
    grays = rng.uniform(20, 235, (count, 1))
    return (grays + rng.normal(0, rng.uniform(5, 60), (count, 3))).clip(0, 255)


def _to_uint8(image: Float[np.ndarray, "S S 3"]) -> RgbImage:
    return image.clip(0, 255).astype(np.uint8)


def _generate_noise_texture(rng: np.random.Generator, photographs: Sequence[RgbImage]) -> RgbImage:
    """Generate smooth or thresholded color noise, optionally blurred along x to resemble fur or wood."""
    noise = np.tanh(_generate_fractal_noise(rng, 3) * np.exp(rng.uniform(-1, 2)))
    streak_length = int(rng.choice([1, 1, 5, 15]))
    color_matrix = rng.normal(0, 30, (3, 1)) + rng.normal(0, 12, (3, 3))
    return _to_uint8(128 + cv2.blur(noise, (streak_length, 1)) @ color_matrix)


def _generate_dead_leaves(rng: np.random.Generator, photographs: Sequence[RgbImage]) -> RgbImage:
    """Generate a dead-leaves texture: overlapping shapes, lines and text with power-law sizes."""
    image = (
        _crop_photograph(rng, photographs)
        if photographs and rng.random() < 0.5
        else _generate_noise_texture(rng, photographs)
    )
    palette = _sample_palette(rng, int(rng.integers(3, 40)))
    count, min_radius = int(np.exp(rng.uniform(4, 8))), rng.uniform(2, 10)
    shape_types = rng.choice(
        ["ellipse", "polygon", "rectangle", "line", "text"], count, p=rng.dirichlet([0.6, 0.6, 0.6, 0.4, 0.3])
    )
    radii = np.minimum(min_radius * rng.random(count) ** -0.7, 120)
    for shape_type, radius in zip(shape_types, radii, strict=True):
        x, y = rng.integers(TEXTURE_SIDE, size=2).tolist()
        color = (palette[rng.integers(len(palette))] + rng.normal(0, 10)).tolist()
        half_width, half_height = int(radius), int(radius * rng.uniform(0.2, 1)) + 1
        corners = ((x, y) + rng.normal(0, radius, (4, 2))).astype(np.int32)
        if shape_type == "ellipse":
            cv2.ellipse(
                image, (x, y), (half_width, half_height), rng.uniform(0, 180), 0, 360, color, -1, cv2.LINE_AA
            )
        elif shape_type == "polygon":
            cv2.fillPoly(image, [corners], color, cv2.LINE_AA)
        elif shape_type == "rectangle":
            cv2.rectangle(
                image, (x - half_width, y - half_height), (x + half_width, y + half_height), color, -1
            )
        elif shape_type == "line":
            cv2.polylines(
                image, [3 * corners[:2] - (2 * x, 2 * y)], False, color, 1 + half_width // 10, cv2.LINE_AA
            )
        else:
            word = bytes(rng.integers(48, 123, 3).tolist()).decode()
            cv2.putText(image, word, (x, y), 0, 0.3 + radius / 30, color, 1 + half_width // 15, cv2.LINE_AA)
    return _to_uint8(image + rng.uniform(0, 14) * _generate_fractal_noise(rng, 1))


def _generate_periodic_texture(rng: np.random.Generator, photographs: Sequence[RgbImage]) -> RgbImage:
    """Generate stripes, checks or tiles, whose repetition makes matching ambiguous."""
    if rng.random() < 0.4:
        repeat_count = int(rng.choice([4, 8, 16]))
        tile = cv2.resize(
            _generate_dead_leaves(rng, photographs)[:256, :256],
            (TEXTURE_SIDE // repeat_count,) * 2,
            interpolation=cv2.INTER_AREA,
        )
        image = np.tile(tile, (repeat_count, repeat_count, 1)).astype(float)
    else:
        coordinates = np.indices((TEXTURE_SIDE, TEXTURE_SIDE)).T + _generate_fractal_noise(
            rng, 2
        ) * rng.choice([0, 0, 2, 6])
        waves = np.sin(coordinates * 2 * np.pi / rng.uniform(12, 120, 2))
        x_stripes, y_stripes = np.moveaxis(
            np.clip(0.5 + 5 * (waves - rng.uniform(-0.9, 0.9, 2)), 0, 1), -1, 0
        )
        patterns = [x_stripes, x_stripes * y_stripes, np.abs(x_stripes - y_stripes)]
        weight = patterns[rng.integers(3)][..., None]
        dark, light = _sample_palette(rng, 2)
        image = dark + weight * (light - dark)
    return _to_uint8(image + rng.uniform(3, 20) * _generate_fractal_noise(rng, 1))
