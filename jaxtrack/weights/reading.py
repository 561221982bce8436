"""Reads a weights file of either format: jaxtrack's safetensors, or a PyTorch checkpoint."""

import hashlib
from pathlib import Path

from jaxtrack.models.base import Model, Params
from jaxtrack.weights import native, official
from jaxtrack.weights.pth import is_torch_checkpoint


def read_model(path: Path) -> Model:
    """Return the model that the file is for, without reading any tensor."""
    return official.detect_model(path) if is_torch_checkpoint(path) else native.read_model(path)


def read_params(path: Path, model: Model, strict: bool = True) -> Params:
    """Read and validate the parameters of `model`, as float32.

    Args:
        path: A weights file or a PyTorch checkpoint.
        model: The model whose `init` defines the expected names and shapes.
        strict: Whether to report tensors that `model` doesn't use: as an error in a jaxtrack file, and
            as a warning in a PyTorch checkpoint.

    Raises:
        InputError: If a tensor is missing, has the wrong shape or is not finite.
    """
    return (official if is_torch_checkpoint(path) else native).read_params(path, model, strict)


def compute_sha256(path: Path) -> str:
    """Return the file's SHA-256, which results record to identify their weights."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
