"""The initial parameters of a run."""

import logging
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtrack.config import require
from jaxtrack.layers.language import ClipConfig
from jaxtrack.models.base import Model, Params
from jaxtrack.models.conditioned import LanguageConditionedModel
from jaxtrack.training.config import TrainConfig
from jaxtrack.weights.catalog import find_weights
from jaxtrack.weights.clip import CLIP_REPOSITORY, find_clip, import_clip_params
from jaxtrack.weights.reading import read_model, read_params
from jaxtrack.weights.shapes import check_shapes, get_param_shapes

logger = logging.getLogger(__name__)


def initialize_params(config: TrainConfig) -> Params:
    """Take each tensor from `run.initial_weights`, else from `run.clip`, else from random initialization."""
    run, model = config.run, config.model
    tensors = _read_shared_tensors(find_weights(run.initial_weights), model) if run.initial_weights else {}
    missing_names = get_param_shapes(model).keys() - tensors.keys()
    if not missing_names:
        return unflatten_dict(tensors, sep="/")

    language = model.language if isinstance(model, LanguageConditionedModel) else None
    needs_clip = language and language.clip == ClipConfig() and "language/text/ends" in missing_names
    require(
        bool(run.clip) or not needs_clip,
        f'model.language needs CLIP\'s weights: set run.clip = "{CLIP_REPOSITORY}".',
    )
    if tensors:
        layers = ", ".join(sorted({"/".join(name.split("/")[:2]) for name in missing_names}))
        logger.warning(
            "%s lacks %d tensors, which are newly initialized, in %s",
            run.initial_weights,
            len(missing_names),
            layers,
        )
    clip_path = find_clip(run.clip) if run.clip else None  # Before the slow initialization: it may fail.
    params = _init_random_params(config)
    if clip_path:
        params = import_clip_params(params, clip_path)
    return unflatten_dict(flatten_dict(params, sep="/") | tensors, sep="/")


def _init_random_params(config: TrainConfig) -> Params:
    # unsafe_rbg compiles three times as fast as JAX's default generator, and faster on a CPU than on a GPU.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_get(jax.jit(config.model.init)(jax.random.key(config.run.seed, impl="unsafe_rbg")))


def _read_shared_tensors(path: Path, model: Model) -> dict[str, np.ndarray]:
    """Read the tensors of `path` that `model` also has, except fixed parameters of a different shape."""
    stored_model, shapes = read_model(path), get_param_shapes(model)
    tensors = {
        name: value
        for name, value in flatten_dict(read_params(path, stored_model), sep="/").items()
        if name in shapes
        and (value.shape == shapes[name] or not model.is_fixed_param(tuple(name.split("/"))))
    }
    require(
        bool(tensors), f"{path} holds a {stored_model.name} model, with no layer in common with {model.name}."
    )
    actual_shapes = {name: value.shape for name, value in tensors.items()}
    check_shapes(path, actual_shapes, {name: shapes[name] for name in tensors})
    return tensors
