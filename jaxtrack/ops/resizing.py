"""Resizing of feature maps. On a CPU, these functions take a fraction of the time of `jax.image.resize`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Num

from jaxtrack.ops.convolution import extract_taps
from jaxtrack.ops.coordinates import Align, Size, get_scale_and_offset
from jaxtrack.ops.products import sum_terms


def resize(maps: Num[Any, "*batch H W C"], size: Size, align: Align) -> Float[Any, "*batch h w C"]:
    """Resize a NumPy or JAX array bilinearly to `size`, without antialiasing."""
    return resize_axis(resize_axis(maps, size[0], -3, align), size[1], -2, align)


def resize_axis(array: Num[Any, "..."], length: int, axis: int, align: Align) -> Float[Any, "..."]:
    """Resize `axis` to `length` by linear interpolation."""
    old_length = array.shape[axis]
    if old_length == length:
        return array.astype(np.float32)
    scale, offset = get_scale_and_offset(length, old_length, align)
    source = (np.arange(length, dtype=np.float32) + offset) * np.float32(scale) - offset
    source = source.clip(0, old_length - 1)
    lower = source.astype(np.int32)
    weight = (source % 1).reshape(-1, *[1] * (array.ndim - 1 - axis % array.ndim))
    lower_term = array.take(lower, axis, mode="clip") * (1 - weight)
    return lower_term + array.take(lower + 1, axis, mode="clip") * weight


def avg_pool_2x(maps: Float[Array, "T H W C"]) -> Float[Array, "T H//2 W//2 C"]:
    """Average each 2 × 2 block. An odd last row or column is dropped."""
    frame_count, height, width, channels = maps.shape
    cropped = maps[:, : height // 2 * 2, : width // 2 * 2]
    blocks = cropped.reshape(frame_count, height // 2, 2, width // 2, 2, channels)
    rows = blocks[:, :, 0] + blocks[:, :, 1]
    return (rows[:, :, :, 0] + rows[:, :, :, 1]) * 0.25


def adaptive_avg_pool_2x(maps: Float[Array, "T H W C"]) -> Float[Array, "T h w C"]:
    """Average like `avg_pool_2x`, but drop nothing: along an odd side, blocks are 3 wide and overlap."""
    for axis in (1, 2):
        side = maps.shape[axis]
        kernel_size = min(side, 2 + side % 2)
        taps = [
            jax.lax.slice_in_dim(maps, start, side - kernel_size + start + 1, 2, axis)
            for start in range(kernel_size)
        ]
        maps = sum_terms(taps) / kernel_size
    return maps


def build_pyramid(
    maps: Float[Array, "T H W C"], level_count: int, downsample: Callable[[Array], Array] = avg_pool_2x
) -> tuple[Float[Array, "T _ _ C"], ...]:
    """Return `level_count` levels: `maps`, then each level downsampled from the previous one."""
    pyramid = [maps]
    while len(pyramid) < level_count:
        pyramid.append(downsample(pyramid[-1]))
    return tuple(pyramid)


def upsample_2x(maps: Float[Array, "T H W C"]) -> Float[Array, "T 2*H 2*W C"]:
    """Upsample bilinearly by a factor of 2, with the outer edges aligned."""
    frame_count, height, width, channels = maps.shape
    padded = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    neighbors = padded[:, :-2], padded[:, 2:]
    rows = jnp.stack([0.75 * padded[:, 1:-1] + 0.25 * neighbor for neighbor in neighbors], 2)
    neighbors = rows[:, :, :, :-2], rows[:, :, :, 2:]
    cells = jnp.stack([0.75 * rows[:, :, :, 1:-1] + 0.25 * neighbor for neighbor in neighbors], 4)
    return cells.reshape(frame_count, 2 * height, 2 * width, channels)


def space_to_depth(maps: Float[Array, "T H W C"], side: int) -> Float[Array, "T h w c"]:
    """Rearrange each `side` × `side` block into the channels of one cell."""
    frame_count, height, width, channels = maps.shape
    blocks = maps.reshape(frame_count, height // side, side, width // side, side * channels)
    return blocks.swapaxes(2, 3).reshape(frame_count, height // side, width // side, -1)


def upsample_convex(
    maps: Float[Array, "T H W C"], scores: Float[Array, "T H W K"], factor: int
) -> Float[Array, "T h w C"]:
    """Upsample as in RAFT: each pixel averages the 3 × 3 cells around it by a softmax of its 9 scores."""
    frame_count, height, width, channels = maps.shape
    weights = jax.nn.softmax(scores.reshape(frame_count, height, width, 9, 1, factor**2), axis=3)
    terms = [weights[:, :, :, tap] * cells[..., None] for tap, cells in enumerate(extract_taps(maps, 3, 3))]
    blocks = sum_terms(terms).reshape(*maps.shape, factor, factor)
    return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(frame_count, height * factor, width * factor, channels)
