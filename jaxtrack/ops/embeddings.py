"""Sinusoidal embeddings of times, positions and motions."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float32


def make_sincos_table(row_count: int, channels: int) -> Float32[np.ndarray, "rows channels"]:
    """Return in row u the sines, then the cosines, of u at frequencies that decay from 1 toward 1e-4."""
    angles = np.arange(row_count)[:, None] * 10_000.0 ** (-np.arange(channels // 2) / (channels // 2))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


def make_position_table(height: int, width: int, channels: int) -> Float32[Array, "height width channels"]:
    """Embed x in the first half of the channels, and y in the second half."""
    x, y = make_sincos_table(width, channels // 2), make_sincos_table(height, channels // 2)
    return jnp.concatenate(jnp.broadcast_arrays(x[None], y[:, None]), -1)


def embed_linear_frequencies(xy: Float[Array, "*points 2"]) -> Float[Array, "*points 130"]:
    """Return `xy`, then for x and for y a sine and a cosine at each of 32 evenly spaced frequencies."""
    angles = xy[..., None] * (31.25 * np.arange(32, dtype=np.float32))
    sinusoids = jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1)
    return jnp.concatenate([xy, sinusoids.reshape(*xy.shape[:-1], -1)], -1)


def embed_octave_frequencies(x: Float[Array, "*points C"]) -> Float[Array, "*points 21*C"]:
    """Return `x`, then its sines at the frequencies 2⁰ to 2⁹, then its cosines."""
    angles = (x[..., None, :] * 2 ** np.arange(10, dtype=np.float32)[:, None]).reshape(*x.shape[:-1], -1)
    return jnp.concatenate([x, jnp.sin(angles), jnp.cos(angles)], -1)
