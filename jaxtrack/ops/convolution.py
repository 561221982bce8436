"""Convolutions with a zero padding of ⌊k/2⌋ on every side, by the fastest method for the backend."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.backend import get_backend
from jaxtrack.ops.blocks import apart
from jaxtrack.ops.products import product, project, sum_terms

WINOGRAD_TILE_SIZE = 4
"""The number of outputs along each axis of a tile."""
WINOGRAD_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
"""The points at which the polynomials are evaluated, in the order with the smallest rounding error."""
WINOGRAD_MIN_CHANNELS = 64
"""With fewer input or output channels, the transforms cost more than they save."""
WINOGRAD_MIN_CELLS = 1 << 10
"""With fewer cells, transforming the kernel takes longer than the convolution."""
MAX_CACHED_CELLS = 1 << 12
"""With exactly `WINOGRAD_MIN_CHANNELS`, Winograd's method is faster only on maps that fit in the cache."""


def convolve(
    maps: Float[Array, "T H W C"],
    kernel: Float[Array, "rows columns C D"],
    stride: int = 1,
    dilation: int = 1,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "T h w D"]:
    """Convolve `maps` with a `kernel` of odd height and width, and return float32.

    Operands are rounded to `dtype`. On a CPU that speeds up only 1 × 1 kernels, so larger ones ignore it.
    """
    if kernel.shape[:2] == (1, 1):
        return project("thwc,cd->thwd", maps[:, ::stride, ::stride], kernel[0, 0], dtype)
    if not get_backend().cpu_workarounds:
        outputs = _convolve_direct(maps.astype(dtype), kernel.astype(dtype), stride, dilation)
        return outputs.astype(jnp.float32)
    return _convolve_on_cpu(stride, dilation, maps.astype(jnp.float32), kernel)


def convolve_depthwise(
    maps: Float[Array, "T H W C"], kernel: Float[Array, "rows columns C"]
) -> Float[Array, "T H W C"]:
    """Convolve each channel of `maps` with its own channel of `kernel`."""
    if get_backend().native_depthwise:
        return _convolve_direct(maps, kernel[:, :, None], 1, 1)
    # On a CPU, a sum of shifted maps is 30 times as fast as a grouped convolution.
    weights = kernel.reshape(-1, maps.shape[-1])
    return apart(lambda: sum_terms(map(jnp.multiply, extract_taps(maps, *kernel.shape[:2]), weights)))


def extract_taps(
    maps: Float[Array, "T H W C"], kernel_height: int, kernel_width: int, stride: int = 1, dilation: int = 1
) -> list[Float[Array, "T h w C"]]:
    """Return the shifted copy of `maps` that each tap of a kernel multiplies, in row-major order."""
    frame_count, height, width, channels = maps.shape
    padded = jnp.pad(maps, [(0, 0), *_get_padding(kernel_height, kernel_width, dilation), (0, 0)])
    offsets = [(y * dilation, x * dilation) for y in range(kernel_height) for x in range(kernel_width)]
    strides = 1, stride, stride, 1
    return [
        jax.lax.slice(padded, (0, y, x, 0), (frame_count, y + height, x + width, channels), strides)
        for y, x in offsets
    ]


def _get_padding(kernel_height: int, kernel_width: int, dilation: int) -> list[tuple[int, int]]:
    return [(side // 2 * dilation, side // 2 * dilation) for side in (kernel_height, kernel_width)]


def _convolve_direct(
    maps: Float[Array, "T H W C"], kernel: Float[Array, "rows columns G D"], stride: int, dilation: int
) -> Float[Array, "T h w D"]:
    """Call XLA's convolution. A kernel with G < C input channels convolves C / G groups separately."""
    return jax.lax.conv_general_dilated(
        maps,
        kernel,
        window_strides=(stride, stride),
        padding=_get_padding(kernel.shape[0], kernel.shape[1], dilation),
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=maps.shape[-1] // kernel.shape[2],
        precision=get_backend().float32_precision,
    )


def _supports_winograd(kernel: Float[Array, "rows columns C D"], stride: int, dilation: int) -> bool:
    height, width, *channels = kernel.shape
    return stride == dilation == 1 and max(height, width) <= 5 and min(channels) >= WINOGRAD_MIN_CHANNELS


def _convolve_fastest(stride: int, dilation: int, maps: Array, kernel: Array) -> Array:
    cell_count = maps.size // maps.shape[-1]
    is_winograd_faster = cell_count >= WINOGRAD_MIN_CELLS and (
        max(kernel.shape[2:]) > WINOGRAD_MIN_CHANNELS or cell_count <= MAX_CACHED_CELLS
    )
    if _supports_winograd(kernel, stride, dilation) and is_winograd_faster:
        return _convolve_winograd(maps, kernel)
    return _convolve_direct(maps, kernel, stride, dilation)


def _compute_cpu_gradients(
    stride: int, dilation: int, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, ...]:
    """Avoid XLA's convolution gradient, which on a CPU takes up to 30 times as long inside a loop."""

    def convolve_as_product(maps: Array, kernel: Array) -> Array:
        taps = jnp.concatenate(extract_taps(maps, kernel.shape[0], kernel.shape[1], stride, dilation), -1)
        return product("thwc,cd->thwd", taps, kernel.reshape(taps.shape[-1], -1))

    maps, kernel = operands
    method = _convolve_winograd if _supports_winograd(kernel, stride, dilation) else convolve_as_product
    if stride > 1:
        _, pullback = jax.vjp(method, maps, kernel)
        return pullback(cotangent)
    maps_gradient = _convolve_fastest(1, dilation, cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    _, kernel_pullback = jax.vjp(functools.partial(method, maps), kernel)
    return maps_gradient, *kernel_pullback(cotangent)


_convolve_on_cpu = jax.custom_vjp(_convolve_fastest, nondiff_argnums=(0, 1))
_convolve_on_cpu.defvjp(
    lambda stride, dilation, *operands: (_convolve_fastest(stride, dilation, *operands), operands),
    _compute_cpu_gradients,
)


@jax.jit
def _convolve_winograd(
    maps: Float[Array, "T H W C"], kernel: Float[Array, "rows columns C D"]
) -> Float[Array, "T H W D"]:
    """Convolve as in Lavin and Gray (2016). With a 3 × 3 kernel, a tile takes 36 multiplications, not 144."""
    frame_count, height, width, channels = maps.shape
    output_channels = kernel.shape[-1]
    # The product is slower for 123 output channels than for 128, so pad them to a multiple of 16.
    kernel = jnp.pad(kernel, [(0, 0), (0, 0), (0, 0), (0, -output_channels % 16)])
    tiles = _evaluate_tiles(_evaluate_tiles(maps, -3, kernel.shape[0]), -2, kernel.shape[1])
    (_, kernel_y, output_y), (_, kernel_x, output_x) = map(_compute_transforms, kernel.shape[:2])
    kernel_transform = jnp.asarray(np.kron(kernel_x, kernel_y))
    output_transform = jnp.asarray(np.kron(output_x, output_y))

    filters = product("pk,kcd->pcd", kernel_transform, kernel.swapaxes(0, 1).reshape(-1, *kernel.shape[2:]))
    values = product("pnc,pcd->pnd", tiles.reshape(len(filters), -1, channels), filters)
    outputs = product("kp,pn->kn", output_transform, values.reshape(len(values), -1))
    # The axes are [x in tile, y in tile, frame, tile row, tile column, channel].
    outputs = outputs.reshape(len(output_x), len(output_y), *tiles.shape[2:-1], -1)
    outputs = outputs.transpose(2, 3, 1, 4, 0, 5)
    outputs = outputs.reshape(frame_count, tiles.shape[3] * len(output_y), -1, kernel.shape[-1])
    return outputs[:, :height, :width, :output_channels]


def _evaluate_tiles(maps: Float[Array, "..."], axis: int, tap_count: int) -> Float[Array, "points ..."]:
    """Split `axis` into overlapping tiles, and evaluate each at every point along a new leading axis."""
    input_transform, _, output_transform = _compute_transforms(tap_count)
    tile_size = len(output_transform)
    tiled_length = math.ceil(maps.shape[axis] / tile_size) * tile_size
    padding = [(0, 0)] * maps.ndim
    padding[axis] = tap_count // 2, tap_count // 2 + tiled_length - maps.shape[axis]
    padded = jnp.pad(maps, padding)
    return sum_terms(
        weights.reshape(-1, *[1] * maps.ndim)
        * jax.lax.slice_in_dim(padded, start, start + tiled_length - tile_size + 1, tile_size, axis)
        for start, weights in enumerate(input_transform.T)
    )


@functools.cache
def _compute_transforms(tap_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Toom-Cook matrices for one axis: tile to points, kernel to points, and points to outputs."""
    tile_size = WINOGRAD_TILE_SIZE if tap_count > 1 else 1
    points = np.array(WINOGRAD_POINTS[: tile_size + tap_count - 2], float)

    def make_vandermonde(column_count: int) -> np.ndarray:
        point_at_infinity = np.eye(column_count)[-1:]
        return np.vstack([points[:, None] ** np.arange(column_count), point_at_infinity])

    return (
        np.linalg.inv(make_vandermonde(len(points) + 1)).T.astype(np.float32),
        make_vandermonde(tap_count).astype(np.float32),
        make_vandermonde(tile_size).T.astype(np.float32),
    )
