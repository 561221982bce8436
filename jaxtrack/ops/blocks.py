"""Control over what XLA evaluates at once: blockwise evaluation, rematerialization and fusion."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxtrack.backend import get_backend


def in_blocks(
    function: Callable[..., Any], *trees: Any, cost: int, axis: int = 0, min_block_size: int = 1
) -> Any:
    """Compute `function(*trees)` in blocks along `axis`, to bound the size of intermediate arrays.

    A result with the shapes of the first tree is written into that tree's buffers.

    Args:
        function: Must treat each index of `axis` independently, and keep that axis in its result.
        *trees: Pytrees whose arrays have the same length along `axis`.
        cost: The element count of the largest array that `function` creates, per index of `axis`.
        axis: The axis to split.
        min_block_size: The number of indices that a block may have even if `cost` allows fewer.
    """
    length = jax.tree.leaves(trees)[0].shape[axis]
    max_block_size = max(min_block_size, get_backend().block_elements // cost)
    min_block_count = math.ceil(length / max_block_size)
    if min_block_count <= 1:
        return function(*trees)
    # The last block overlaps the previous one, so choose the block count with the smallest overlap.
    block_count = min(range(min_block_count, min_block_count * 3 // 2 + 1), key=lambda count: -length % count)
    block_size = math.ceil(length / block_count)
    jitted_function = jax.jit(keeping_products(function))  # So that it is traced once.

    def slice_block(tree: Any, start: int | Int[Array, ""]) -> Any:
        return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, block_size, axis), tree)

    def get_full_shape(block: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*block.shape[:axis], length, *block.shape[axis + 1 :]), block.dtype)

    shapes = jax.tree.map(get_full_shape, jax.eval_shape(lambda: jitted_function(*slice_block(trees, 0))))
    in_place = shapes == jax.tree.map(get_full_shape, jax.eval_shape(lambda: trees[0]))

    def compute_block(result: Any, first_new_index: Int[Array, ""]) -> tuple[Any, None]:
        start = jnp.minimum(first_new_index, length - block_size)
        blocks = jitted_function(*slice_block((result if in_place else trees[0], *trees[1:]), start))

        def write_block(array: Array, block: Array) -> Array:
            if in_place and length % block_size:  # The overlap already holds results.
                is_new = start + lax.broadcasted_iota(int, block.shape, axis) >= first_new_index
                block = jnp.where(is_new, block, slice_block(array, start))
            return lax.dynamic_update_slice_in_dim(array, block, start, axis)

        return jax.tree.map(write_block, result, blocks), None

    result = trees[0] if in_place else jax.tree.map(jnp.zeros_like, shapes)
    return lax.scan(compute_block, result, jnp.arange(0, length, block_size))[0]


def keeping_products(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a loop body so that its gradient stores only matrix products, and recomputes everything else."""
    return jax.checkpoint(function, prevent_cse=False, policy=jax.checkpoint_policies.dots_saveable)


def apart(function: Callable[[], Array]) -> Array:
    """Return `function()`, and on a CPU prevent XLA from recomputing it in every operation that reads it."""
    if not get_backend().cpu_workarounds:
        return function()
    jitted_function = jax.jit(function)
    # XLA fuses across an optimization barrier, but not across a conditional.
    return lax.cond(
        lax.optimization_barrier(True),
        jitted_function,
        lambda: jnp.zeros_like(jax.eval_shape(jitted_function)),
    )
