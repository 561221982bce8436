"""Normalizations without parameters, and the exact GELU."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def layer_norm(x: Float[Array, "*batch C"]) -> Float[Array, "*batch C"]:
    """Standardize the last axis, without a learned scale or bias."""
    return _standardize(x, -1, 1e-6)


def instance_norm(maps: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
    """Standardize each channel of each frame, without a learned scale or bias."""
    return _standardize(maps, (1, 2), 1e-5)


def exact_gelu(x: Float[Array, " *batch"]) -> Float[Array, " *batch"]:
    """Compute GELU with `erf`. `jax.nn.gelu` uses `erfc`, which takes twice as long on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def _standardize(x: Float[Array, " *batch"], axes: int | tuple[int, ...], epsilon: float) -> Array:
    centered = x - x.mean(axes, keepdims=True)
    return centered * jax.lax.rsqrt(jnp.square(centered).mean(axes, keepdims=True) + epsilon)
