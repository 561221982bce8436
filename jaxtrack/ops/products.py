"""Matrix products and attention at a chosen precision. Results are float32 at every precision."""

import functools
import re
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Float32

from jaxtrack.backend import get_backend, is_ampere_or_newer

MATMUL_SPEC = "nc,cd->nd"
CUDNN_MAX_HEAD_WIDTH = 128
CUDNN_MAX_BATCH = 65535
"""The limit on the second and third dimensions of a CUDA grid."""


def product(
    spec: str, a: Float[Array, "..."], b: Float[Array, "..."], dtype: DTypeLike = jnp.float32
) -> Float32[Array, "..."]:
    """Compute `einsum` of operands rounded to `dtype`. float32 has full precision on accelerators too."""
    if jnp.dtype(dtype) == jnp.float32:
        return _einsum(spec, dtype, a, b)
    return _einsum_rounded(spec, dtype, a.astype(jnp.float32), b.astype(jnp.float32))


def project(
    spec: str, activations: Float[Array, "..."], kernel: Float[Array, "..."], dtype: DTypeLike
) -> Float32[Array, "..."]:
    """Compute `product` for a layer. An accelerator stores the result in `dtype`, and upcasts it on use."""
    if jnp.dtype(dtype) == jnp.float32 or not get_backend().bfloat16_activations:
        return product(spec, activations, kernel, dtype)
    return jnp.einsum(spec, activations.astype(dtype), kernel.astype(dtype)).astype(jnp.float32)


def _einsum(spec: str, dtype: DTypeLike, a: Array, b: Array) -> Array:
    operands = a.astype(dtype), b.astype(dtype)
    precision = get_backend().float32_precision
    return jnp.einsum(spec, *operands, precision=precision, preferred_element_type=jnp.float32)


def _compute_rounded_gradients(
    spec: str, dtype: DTypeLike, operands: tuple[Array, Array], cotangent: Array
) -> tuple:
    """Round the cotangent to `dtype` too. JAX's default rule would multiply it at the speed of float32."""
    (a, b), (a_axes, b_axes, output_axes) = operands, re.split(",|->", spec)
    # On a CPU, bfloat16 is faster only for unbatched matrices, and only if the first is not transposed.
    on_cpu = get_backend().cpu_workarounds
    a_dtype = jnp.float32 if on_cpu and spec != MATMUL_SPEC else dtype
    b_dtype = jnp.float32 if on_cpu else dtype
    return (
        _einsum(
            f"{output_axes},{b_axes}->{a_axes}",
            a_dtype,
            cotangent,
            b,
        ),
        _einsum(f"{a_axes},{output_axes}->{b_axes}", b_dtype, a, cotangent),
    )


_einsum_rounded = jax.custom_vjp(_einsum, nondiff_argnums=(0, 1))
_einsum_rounded.defvjp(
    lambda spec, dtype, a, b: (_einsum(spec, dtype, a, b), (a, b)), _compute_rounded_gradients
)


def sum_terms(terms: Iterable[Float[Array, "..."]]) -> Float[Array, "..."]:
    """Add `terms` one at a time, which XLA can fuse with the operations that produce them."""
    return functools.reduce(jnp.add, terms)


def attend(
    queries: Float[Array, "B Q heads D"],
    keys: Float[Array, "B K heads D"],
    values: Float[Array, "B K heads V"],
    key_mask: Bool[Array, " K"] | None = None,
    dtype: DTypeLike = jnp.float32,
) -> Float[Array, "B Q heads V"]:
    """Compute softmax attention to the keys where `key_mask` is true, or uniformly to all if none is."""
    batch_size, query_count, _, head_width = queries.shape
    min_keys = get_backend().fused_attention_min_keys
    is_fusable = (
        jnp.dtype(dtype) == jnp.bfloat16
        and min_keys is not None
        and keys.shape[1] >= min_keys
        and query_count > 1
        and batch_size <= CUDNN_MAX_BATCH
        and head_width <= CUDNN_MAX_HEAD_WIDTH
        and head_width % 8 == values.shape[-1] % head_width == 0
    )
    if is_fusable:
        return _attend_fused(queries, keys, values, key_mask)
    return _attend_unfused(queries, keys, values, key_mask, dtype)


@jax.custom_vjp
def _attend_fused(
    queries: Float[Array, "B Q heads D"],
    keys: Float[Array, "B K heads D"],
    values: Float[Array, "B K heads V"],
    key_mask: Bool[Array, " K"] | None,
) -> Float[Array, "B Q heads V"]:
    """Compute attention in bfloat16. With cuDNN, the [Q, K] scores are never stored."""
    output_shape, key_counts = (*queries.shape[:-1], values.shape[-1]), None
    queries, keys, values = (array.astype(jnp.bfloat16) for array in (queries, keys, values))
    if key_mask is not None:
        # cuDNN reads a mask as a [Q, K] array, so the unmasked keys are moved to the front and counted.
        order = jnp.argsort(~key_mask)
        queries, keys, values = queries * key_mask.any(), keys[:, order], values[:, order]
        key_counts = jnp.full(len(keys), jnp.where(key_mask.any(), key_mask.sum(), len(key_mask)), jnp.int32)
    # Values must be as wide as keys, so wider values are split into several heads.
    queries, keys = (array.repeat(values.shape[-1] // keys.shape[-1], 2) for array in (queries, keys))
    outputs = jax.nn.dot_product_attention(
        queries,
        keys,
        values.reshape(keys.shape),
        key_value_seq_lengths=key_counts,
        implementation="cudnn" if is_ampere_or_newer() else "xla",
    )
    return outputs.reshape(output_shape).astype(jnp.float32)


def _attend_for_gradient(queries: Array, keys: Array, values: Array, key_mask: Array | None) -> tuple:
    """Use the unfused form, which has none of the shape constraints of cuDNN's backward pass."""
    unfused = functools.partial(_attend_unfused, key_mask=key_mask, dtype=jnp.bfloat16)
    return jax.vjp(unfused, queries, keys, values)


_attend_fused.defvjp(_attend_for_gradient, lambda pullback, cotangent: (*pullback(cotangent), None))


def _attend_unfused(
    queries: Float[Array, "B Q heads D"],
    keys: Float[Array, "B K heads D"],
    values: Float[Array, "B K heads V"],
    key_mask: Bool[Array, " K"] | None,
    dtype: DTypeLike,
) -> Float[Array, "B Q heads V"]:
    scores = product("bqhd,bkhd->bhqk", queries * queries.shape[-1] ** -0.5, keys, dtype)
    if key_mask is not None:
        scores = jnp.where(key_mask, scores, -1e30)
    # Dividing after the second product is up to 2.6 times as fast on a CPU as a softmax before it.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    outputs = product("bhqk,bkhd->bhqd", weights, values, dtype) / weights.sum(-1, keepdims=True)
    return outputs.swapaxes(1, 2)
