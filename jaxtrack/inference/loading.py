"""Creating a `Tracker` from a model's name or file, and a user's settings."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jaxtrack.config import make_unknown_name_error
from jaxtrack.inference.hardware import get_fastest_precision
from jaxtrack.inference.options import Options
from jaxtrack.inference.tracker import Tracker
from jaxtrack.models import Model
from jaxtrack.models.registry import apply_settings
from jaxtrack.ops.coordinates import Size
from jaxtrack.weights.catalog import DEFAULT_MODEL, find_weights
from jaxtrack.weights.reading import compute_sha256, read_model, read_params


def load(
    model: str | Path = DEFAULT_MODEL,
    *,
    size: Size | None = None,
    precision: str | None = None,
    **settings: Any,
) -> Tracker:
    """Load a model and its weights.

    Args:
        model: A name from `jaxtrack models`, a training run's directory, a weights file or a PyTorch
            checkpoint.
        size: The (height, width) to which every video is resized. By default, the model chooses.
        precision: "float32" or "bfloat16". By default, the faster for this model on this machine.
        **settings: Fields of `Options`, or of the model's config.

    Raises:
        InputError: If the weights can't be found or read, or a setting is unknown or invalid.
    """
    path = find_weights(model)
    stored_model = read_model(path)
    if precision is None and stored_model.gains_from_bfloat16:
        precision = get_fastest_precision()
    configured_model, options = split_settings(stored_model, settings | {"precision": precision})
    is_model_unchanged = settings == options
    params = read_params(path, configured_model, is_model_unchanged)
    return Tracker(configured_model, params, size=size, weights_sha256=compute_sha256(path), **options)


def split_settings(model: Model, settings: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """Return `model` with the settings that are its own fields applied, and the rest, which are `Options`."""
    default_options = asdict(Options())
    known_settings = default_options | asdict(model)
    for key in settings:
        if (name := key.partition(".")[0]) not in known_settings:
            raise make_unknown_name_error("setting", name, known_settings)
    options = {key: value for key, value in settings.items() if key in default_options}
    model_settings = {key: value for key, value in settings.items() if key not in options}
    return apply_settings(model, **model_settings), options
