"""The registry of models, and their conversion to and from the plain data in configs and weights files."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from jaxtrack.config import build, merge_tables
from jaxtrack.formats import migrate_model_fields
from jaxtrack.models.base import Model
from jaxtrack.plugins import Registry

MODELS: Registry[type[Model]] = Registry("model")


def register[ModelType: type[Model]](model: ModelType) -> ModelType:
    """Register a model class under its `name`. Use it as a class decorator."""
    MODELS[model.name] = model
    return model


def model_to_dict(model: Model) -> dict[str, Any]:
    """Return the model's `name` and fields."""
    return {"name": model.name, **asdict(model)}


def model_from_dict(values: Mapping[str, Any]) -> Model:
    """Create the model that `values` names, "compact" by default, with the other keys as its fields."""
    fields = dict(values)
    name = str(fields.pop("name", "compact"))
    return build(MODELS[name], fields, "model.")


def migrate_stored_model(values: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a model config from a weights file or a run, which may predate some of the model's fields."""
    return migrate_model_fields(MODELS[str(values.get("name", "compact"))], values)


def apply_settings(model: Model, **settings: Any) -> Model:
    """Return a copy of `model` with the `settings` that are not None, validated like a config."""
    changes = {key: value for key, value in settings.items() if value is not None}
    return build(type(model), merge_tables(asdict(model), changes))
