"""A mipmapped texture atlas, and antialiased sampling from it."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from data_pipeline.texture_generation import (
    TEXTURE_SIDE,
    generate_texture,
    read_photographs,
    read_texture_images,
)

MIPMAP_LEVEL_COUNT = 8

Atlas = UInt32[Array, "textures texels"]
"""One row per texture: its mipmap levels, largest first, with each texel's RGB bytes in one word."""


@functools.lru_cache(maxsize=2)
def build_atlas(count: int, seed: int, use_photographs: bool, directory: str = "") -> Atlas:
    """Generate `count` textures. At most `count` images of `directory` are read, chosen by `seed`."""
    images = read_photographs() if use_photographs else []
    if directory:
        images += read_texture_images(Path(directory), count, np.random.default_rng(seed))

    def build_row(index: int) -> np.ndarray:
        levels = [generate_texture(np.random.default_rng([seed, index]), index, images)]
        while len(levels) < MIPMAP_LEVEL_COUNT:
            levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return np.concatenate(
            [cv2.cvtColor(level, cv2.COLOR_RGB2RGBA).view("<u4").ravel() for level in levels]
        )

    with ThreadPoolExecutor() as pool:
        return jnp.asarray(np.stack(list(pool.map(build_row, range(count)))))


def sample_atlas(
    atlas: Atlas,
    texture_index: Int[Array, "*pixels"],
    u: Float[Array, "*pixels"],
    v: Float[Array, "*pixels"],
    footprint: Float[Array, "*pixels"],
) -> Float[Array, "3 *pixels"]:
    """Sample trilinearly in [0, 1], with mirrored repetition. `footprint` is a pixel's width in texels."""
    level_of_detail = jnp.log2(footprint).clip(0, MIPMAP_LEVEL_COUNT - 1.001)
    u, v = (
        2 * jnp.abs(coordinate / (2 * TEXTURE_SIDE) - jnp.floor(coordinate / (2 * TEXTURE_SIDE) + 0.5))
        for coordinate in (u, v)
    )
    level_offsets = jnp.array(
        np.cumsum([0] + [(TEXTURE_SIDE >> level) ** 2 for level in range(MIPMAP_LEVEL_COUNT - 1)])
    )
    color = jnp.zeros((3, *u.shape))
    for level in (level_of_detail.astype(jnp.int32), level_of_detail.astype(jnp.int32) + 1):
        side = TEXTURE_SIDE >> level
        offset = texture_index * atlas.shape[1] + level_offsets[level]
        x, y = u * side - 0.5, v * side - 0.5
        color += (1 - jnp.abs(level_of_detail - level)) * sample_packed_bilinear(
            atlas.ravel(), offset, x, y, side, side
        )
    return color


def sample_packed_bilinear(
    packed: UInt32[Array, " texels"],
    offset: Int[Array, "..."],
    x: Float[Array, "*pixels"],
    y: Float[Array, "*pixels"],
    width: Int[Array, "..."] | int,
    height: Int[Array, "..."] | int,
) -> Float[Array, "3 *pixels"]:
    """Sample in [0, 1] from images that start at `offset` in `packed`. One gather reads all channels."""
    right, below = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.float32).reshape(2, 4, *[1] * x.ndim)
    column, row = jnp.floor(x) + right, jnp.floor(y) + below
    texel_index = row.astype(jnp.int32).clip(0, height - 1) * width + column.astype(jnp.int32).clip(
        0, width - 1
    )
    corners = jnp.take(packed, offset + texel_index, mode="clip")
    weights = (1 - jnp.abs(x - column)) * (1 - jnp.abs(y - row)) / 255
    shifts = jnp.array([0, 8, 16], jnp.uint32).reshape(3, *[1] * x.ndim)
    terms = [weights[i] * (corners[i] >> shifts & 255) for i in range(4)]
    return sum(terms[1:], terms[0])


def pack_rgb(color: Float[Array, "3 *pixels"]) -> UInt32[Array, "*pixels"]:
    red, green, blue = jnp.round(255 * color.clip(0, 1)).astype(jnp.uint32)
    return red | green << 8 | blue << 16
