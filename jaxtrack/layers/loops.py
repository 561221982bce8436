"""Flax modules in JAX loops. During `init`, a module runs once outside the loop to create its parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax

from jaxtrack.ops.blocks import in_blocks, keeping_products
from jaxtrack.ops.trees import frames_of


def iterate_refinement[Estimate](
    module: nn.Module, estimate: Estimate, iteration_count: int, *constants: Any
) -> tuple[Estimate, Estimate]:
    """Apply `module.refine(estimate, *constants)` repeatedly. Return the last estimate, and all stacked."""
    if module.is_initializing():
        refined = module.refine(estimate, *constants)
        return refined, frames_of(refined, None)
    refine = _make_pure(module, "refine")

    def run_iteration(previous: Estimate, _: None) -> tuple[Estimate, Estimate]:
        refined = refine(previous, *constants)
        return refined, refined

    return jax.lax.scan(keeping_products(run_iteration), estimate, length=iteration_count)


def blockwise(
    module: nn.Module, method: str | Callable[..., Any], *trees: Any, cost: int, axis: int = 0
) -> Any:
    """Apply `in_blocks` to `method`: a method name of `module`, or a function of `(module, *trees)`."""
    if module.is_initializing():
        return getattr(module, method)(*trees) if isinstance(method, str) else method(module, *trees)
    return in_blocks(_make_pure(module, method), *trees, cost=cost, axis=axis)


def _make_pure(module: nn.Module, method: str | Callable[..., Any]) -> Callable[..., Any]:
    unbound, variables = module.unbind()
    return partial(unbound.apply, variables, method=method)
