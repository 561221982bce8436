"""Imports OpenCLIP's safetensors file as parameters of `layers.clip` and `layers.clip_text`."""

import re
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.layers.language import LanguageConfig, TextGenerator
from jaxtrack.models.base import ParamPath, Params
from jaxtrack.weights.download import HubFile, fetch_file

CLIP_REPOSITORY = "timm/resnet50_clip.openai"
CLIP_FILE_NAME = "open_clip_model.safetensors"
BATCH_NORM_EPSILON = 1e-5

# Regular expressions that are applied in order to jaxtrack's tensor name, with dots for its slashes.
RENAME_RULES = {
    r".*clip_pool\.out": "visual.attnpool.c_proj",
    r".*clip_pool\.([qkv])\w+": r"visual.attnpool.\1_proj",
    r".*clip_pool": "visual.attnpool",
    r"^language\.text\.": "",
    r"places$": "positional_embedding",
    r"^projection": "text_projection",
    r"^norm": "ln_final",
    r"^block": "transformer.resblocks.",
    r"attention_norm": "ln_1",
    r"mlp_norm": "ln_2",
    r"query_key_value\.": "attn.in_proj_",
    r"\.out\.": ".attn.out_proj.",
    r"\.first": ".c_fc",
    r"\.second": ".c_proj",
    r"(kernel|scale)$": "weight",
}


def find_clip(source: str) -> Path:
    """Return the path of `source`: a local file, or `CLIP_REPOSITORY`, which is downloaded unless cached."""
    published = HubFile(CLIP_REPOSITORY, CLIP_FILE_NAME)
    return fetch_file(published, "set run.clip to its path") if source == CLIP_REPOSITORY else Path(source)


def read_clip(source: str = CLIP_REPOSITORY) -> Params:
    """Return the parameters of the default `ClipConfig`'s encoders, under the keys "image" and "text"."""
    generator = TextGenerator(LanguageConfig())
    shapes = jax.eval_shape(generator.init, jax.random.key(0), jnp.zeros((1, 1, 1, 3)))["params"]
    encoder_shapes = {"language": {name: shapes[name] for name in ("image", "text")}}
    return import_clip_params(encoder_shapes, find_clip(source))["language"]


def import_clip_params(params: Params, path: Path) -> Params:
    """Return `params` with the layers "clip", "clip_pool" and "language/text" read from `path`."""
    flat_params = flatten_dict(params)
    require(any("clip" in key for key in flat_params), "clip is set, but the model has no CLIP layers.")
    try:
        with translate_os_errors(path), safetensors.safe_open(path, "numpy") as file:
            for key, value in _read_tensors(file, list(flat_params)):
                require(
                    value.shape == flat_params[key].shape,
                    f"The model's {'/'.join(key)} has shape {list(flat_params[key].shape)}, "
                    f"but {list(value.shape)} in {path}.",
                )
                flat_params[key] = np.ascontiguousarray(value, np.float32)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} doesn't hold CLIP's ResNet: {error}.") from error
    return unflatten_dict(flat_params)


def _read_tensors(
    file: safetensors.safe_open, keys: list[ParamPath]
) -> Iterator[tuple[ParamPath, np.ndarray]]:
    for key in keys:
        if "clip" in key and key[-1] == "kernel":
            for name, value in _read_convolution(file, key[key.index("clip") + 1 : -1]).items():
                yield (*key[:-1], name), value
        elif key == ("language", "text", "ends"):  # The start and end tokens are the last two rows.
            yield key, file.get_tensor("token_embedding.weight")[-2:]
        elif "clip_pool" in key or key[:2] == ("language", "text"):
            name = ".".join(key)
            for pattern, replacement in RENAME_RULES.items():
                name = re.sub(pattern, replacement, name)
            yield key, file.get_tensor(name).T if key[-1] == "kernel" else file.get_tensor(name)


def _read_convolution(file: safetensors.safe_open, layer: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Fold in the batch norm, and move each filter's norm to its scale, so one learning rate suits all."""
    *block, name = layer
    prefix = ".".join(["visual", *(part.replace("_", ".") for part in block)])
    conv, norm = (f"{name}.0", f"{name}.1") if name == "downsample" else (name, name.replace("conv", "bn"))
    kernel = file.get_tensor(f"{prefix}.{conv}.weight").transpose(2, 3, 1, 0).astype(np.float32)
    gain, bias, mean, variance = (
        file.get_tensor(f"{prefix}.{norm}.{part}").astype(np.float32)
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    filter_norm = np.sqrt(np.square(kernel).sum((0, 1, 2))) + 1e-12
    return {"kernel": kernel / filter_norm, "scale": scale * filter_norm, "bias": bias - mean * scale}
