"""Camera effects that leave the labels unchanged: blur, exposure, sensor noise and compression."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from data_pipeline.procedural import textures
from data_pipeline.procedural.random_sampler import RandomSampler
from data_pipeline.procedural.scene import Times
from data_pipeline.procedural.shading import Color
from jaxtrack.ops.resizing import avg_pool_2x, upsample_2x

BLUR_TAP_COUNT = 10
DCT_BLOCK_SIDE = 8
RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32)


def apply_blur(
    sampler: RandomSampler,
    times: Times,
    color: Color,
    motion: Float[Array, "2 T H W"],
    depth: Float[Array, "T H W"],
) -> Color:
    """Apply motion blur and defocus together, by averaging taps along each pixel's `motion` and over a disc.

    The taps form opposite pairs, so the blur is centered on the labels.
    """
    _, height, width = depth.shape
    shutter = sampler.sample_uniform(-0.3, 0.8).clip(0)
    blur_path = (shutter * motion).clip(-24, 24)
    base_radius = sampler.sample_uniform(0.1, 0.8) + sampler.sample_bernoulli(0.2) * 1.5 * jnp.abs(
        sampler.sample_smooth_noise(times, 30.0)
    )
    defocus = (
        sampler.sample_bernoulli(0.3)
        * sampler.sample_uniform(0.0, 3.0)
        * jnp.abs(sampler.sample_uniform(3.0, 8.0) / depth - 1).clip(max=1)
    )
    radius = base_radius[:, None, None] + defocus

    packed = textures.pack_rgb(color).ravel()
    frame_index, y, x = jnp.indices(depth.shape, sparse=True)

    def add_tap(tap: Array, total: Color) -> Color:
        sign, path_fraction, angle = 1 - 2 * (tap % 2), (tap // 2 + 0.5) / BLUR_TAP_COUNT, 2.4 * (tap // 2)
        disc_offset = jnp.sqrt(1 - 2 * path_fraction) * jnp.stack([jnp.cos(angle), jnp.sin(angle)])
        dx, dy = (sign * (path_fraction * blur_path[axis] + disc_offset[axis] * radius) for axis in (0, 1))
        return total + textures.sample_packed_bilinear(
            packed, frame_index * height * width, x + dx, y + dy, width, height
        )

    # If the loop were unrolled, XLA would recompute `motion` for every tap.
    return jax.lax.fori_loop(0, BLUR_TAP_COUNT, add_tap, jnp.zeros_like(color)) / BLUR_TAP_COUNT


def apply_exposure(
    sampler: RandomSampler, times: Times, color: Color, noise: Float[Array, "3 T H W"]
) -> Color:
    """Apply drift and flicker of brightness and white balance, a tone curve, and the sensor `noise`."""
    instability = sampler.sample_uniform() ** 2
    gain = sampler.sample_symmetric(0.3) + instability * (
        0.45 * sampler.sample_smooth_noise(times, 60.0) + 0.06 * sampler.sample_smooth_noise(times, 3.0)
    )
    balance = (
        sampler.sample_symmetric(0.1, (3, 1))
        + 0.12 * instability * sampler.sample_smooth_noise(times, 60.0, (3,)).T
    )
    gray = color.mean(0)
    color = gray + sampler.sample_bernoulli(0.95) * sampler.sample_uniform(0.5, 1.5) * (color - gray)
    color = (color * jnp.exp(gain + balance)[..., None, None]).clip(1e-4, 1) ** sampler.sample_log_uniform(
        0.75, 1.4
    )
    return color + sampler.sample_log_uniform(0.001, 0.03) * (noise[0] + 0.5 * noise)


def compress_frames(sampler: RandomSampler, color: Color) -> UInt8[Array, "T H W 3"]:
    """Quantize each block's cosine transform, as JPEG and video codecs do, and convert to uint8."""
    _, frame_count, height, width = color.shape
    frequencies = np.arange(DCT_BLOCK_SIDE)
    basis = np.cos(np.pi * frequencies[:, None] * (frequencies + 0.5) / DCT_BLOCK_SIDE).astype(np.float32)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    relative_step = (1 + 0.3 * (frequencies[:, None, None] + frequencies)) * np.array([1, 2, 2]).reshape(
        3, 1, 1, 1, 1, 1
    )
    quantization_step = sampler.sample_log_uniform(0.5, 12.0) / 255 * relative_step

    blocks = color.reshape(
        3, frame_count, height // DCT_BLOCK_SIDE, DCT_BLOCK_SIDE, width // DCT_BLOCK_SIDE, DCT_BLOCK_SIDE
    )
    spectrum = jnp.einsum("kc,uy,vx,cthywx->kthuwv", RGB_TO_YCBCR, basis, basis, blocks)
    spectrum = jnp.round(spectrum / quantization_step) * quantization_step
    blocks = jnp.einsum("ck,uy,vx,kthuwv->thywxc", np.linalg.inv(RGB_TO_YCBCR), basis, basis, spectrum)
    return jnp.round(255 * blocks.clip(0, 1)).astype(jnp.uint8).reshape(frame_count, height, width, 3)


def compress_at_half_size(sampler: RandomSampler, color: Color) -> UInt8[Array, "T H W 3"]:
    """Downscale by 2, compress, and upscale bilinearly to the original size."""
    downscaled = jnp.moveaxis(avg_pool_2x(jnp.moveaxis(color, 0, -1)), -1, 0)
    return jnp.round(upsample_2x(compress_frames(sampler, downscaled).astype(jnp.float32))).astype(jnp.uint8)
