"""The tensors that a model expects, and checks whose errors name the offending tensor."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from jaxtrack.config import require
from jaxtrack.models.base import Model
from jaxtrack.models.registry import model_to_dict

Shape = tuple[int, ...]

SHIPPED_SIGNATURE = "fe33116f5984c445"
"""The `compute_signature` of the shipped model and its `get_param_shapes`. A test keeps it current."""


@functools.lru_cache(16)
def get_param_shapes(model: Model) -> Mapping[str, Shape]:
    """Return the shape of each of the model's parameters by name, by tracing `model.init`."""
    tree = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    return {name: value.shape for name, value in flatten_dict(tree, sep="/").items()}


def compute_signature(model: Model, shapes: Mapping[str, Shape]) -> str:
    """Hash a model's config together with tensor names and shapes. The precision affects neither."""
    config = model_to_dict(model) | {"precision": None}
    return hashlib.sha256(repr((sorted(config.items()), sorted(shapes.items()))).encode()).hexdigest()[:16]


def get_expected_shapes(model: Model, stored_shapes: Mapping[str, Shape]) -> Mapping[str, Shape]:
    """Return `get_param_shapes(model)`, without tracing if it is known to equal `stored_shapes`.

    Tracing the shipped model would take a fifth of the start-up time.
    """
    if compute_signature(model, stored_shapes) == SHIPPED_SIGNATURE:
        return stored_shapes
    return get_param_shapes(model)


def check_shapes(path: Path, actual: Mapping[str, Shape], expected: Mapping[str, Shape]) -> None:
    """Raise `InputError` unless the file at `path` has every `expected` tensor, with the same shape."""
    for name, shape in sorted(expected.items()):
        require(name in actual, f"{path} lacks the tensor {name}.")
        require(
            actual[name] == shape,
            f"In {path}, the shape of {name} is {list(actual[name])}, not {list(shape)}.",
        )


def check_finite(path: Path, name: str, value: np.ndarray) -> None:
    """Raise `InputError` if the tensor `name` of the file at `path` contains NaN or infinity."""
    require(bool(np.isfinite(value).all()), f"In {path}, {name} is not finite.")
