"""The weights format: one safetensors file, with the model's config and a format version as metadata."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from numpy.typing import DTypeLike

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors, write_atomically
from jaxtrack.formats import check_format_version
from jaxtrack.models.base import Model, Params
from jaxtrack.models.registry import migrate_stored_model, model_from_dict, model_to_dict
from jaxtrack.weights.shapes import check_finite, check_shapes, get_expected_shapes

FORMAT_VERSION = 1


def save_weights(path: str | Path, model: Model, params: Params, dtype: DTypeLike = np.float32) -> None:
    """Write `params`, converted to `dtype`, and the config of `model` to `path` atomically."""
    flat_params = flatten_dict(params, sep="/")
    tensors = {name: np.asarray(value, dtype, order="C") for name, value in flat_params.items()}
    header = {"format_version": FORMAT_VERSION, "model": model_to_dict(model)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(tensors, {"jaxtrack": json.dumps(header)}))


def read_model(path: Path) -> Model:
    """Return the model that the file's metadata describes, without reading any tensor."""
    try:
        with translate_os_errors(path), safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["jaxtrack"])
        version, fields = int(header["format_version"]), dict(header["model"])
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a jaxtrack weights file, or is damaged.") from error
    check_format_version(version, FORMAT_VERSION, path)
    return model_from_dict(migrate_stored_model(fields))


def read_params(path: Path, model: Model, strict: bool = True) -> Params:
    """Read and validate the parameters of `model`, as float32. With `strict`, other tensors are an error."""
    tensors = {name: value.astype(np.float32) for name, value in safetensors.numpy.load_file(path).items()}
    stored_shapes = {name: value.shape for name, value in tensors.items()}
    expected_shapes = get_expected_shapes(model, stored_shapes)
    check_shapes(path, stored_shapes, expected_shapes)
    for name, value in tensors.items():
        require(name in expected_shapes or not strict, f"{path} has a tensor that the model doesn't: {name}.")
        check_finite(path, name, value)
    return unflatten_dict({name: tensors[name] for name in expected_shapes}, sep="/")
