"""Operations along the first axis of every array in a pytree."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool


def frames_of[Tree](tree: Tree, index: int | slice | None) -> Tree:
    """Return `array[index]` for every array in `tree`. An `index` of None adds a leading axis."""
    return jax.tree.map(lambda array: array[index], tree)


def get_length(tree: object) -> int:
    """Return the length of the first axis of the arrays in `tree`."""
    return len(jax.tree.leaves(tree)[0])


def concatenate_trees[Tree](trees: Sequence[Tree]) -> Tree:
    """Concatenate the corresponding arrays of `trees` along their first axis."""
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *trees)


def select[Tree](mask: Bool[Array, " N"], chosen: Tree, other: Tree) -> Tree:
    """Take the rows of `chosen` where `mask` is true, and those of `other` elsewhere."""
    return jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)


def to_named_leaves(tree: Any, prefix: str) -> dict[str, np.ndarray]:
    """Copy the leaves of `tree` to the host, under the keys "`prefix`.0", "`prefix`.1" and so on."""
    return {f"{prefix}.{index}": np.array(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}


def from_named_leaves(like: Any, leaves: Mapping[str, np.ndarray], prefix: str) -> Any:
    """Invert `to_named_leaves` for the structure and dtypes of `like`. Return None if nothing was saved."""
    shapes, structure = jax.tree.flatten(like)
    if f"{prefix}.0" not in leaves:
        return None
    return jax.tree.unflatten(
        structure, [leaves[f"{prefix}.{index}"].view(shape.dtype) for index, shape in enumerate(shapes)]
    )
