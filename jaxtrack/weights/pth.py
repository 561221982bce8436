"""Reads the tensors of a `torch.save` file, without PyTorch and without executing code from the file.

The file is a zip archive: one pickle, which describes each tensor as a view of a storage, and the
storages as raw bytes. Any other class in the pickle, such as an optimizer, is replaced by an inert stub.
"""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float32

from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors

STORAGE_DTYPES = {
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(jnp.bfloat16),
    "LongStorage": np.dtype("<i8"),
    "IntStorage": np.dtype("<i4"),
    "ByteStorage": np.dtype("u1"),
    "BoolStorage": np.dtype("u1"),
}
STATE_DICT_KEYS = ("model", "state_dict")
WRAPPER_PREFIXES = ("module.", "_orig_mod.")
"""The prefixes that data parallelism and `torch.compile` add to each name."""


class _TensorView(NamedTuple):
    storage: tuple[Any, ...]
    """The string "storage", the dtype, and the storage's key in the archive."""
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class TorchCheckpoint:
    """A checkpoint's state dict. A tensor's bytes are read only on request."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_archive() as archive:
            (pickle_name,) = (name for name in archive.namelist() if name.split("/")[1:] == ["data.pkl"])
            self._directory = pickle_name.removesuffix("data.pkl")
            with archive.open(pickle_name) as file:
                saved = _Unpickler(file).load()
            self._views = _find_state_dict(saved)
            self.shapes = {name: tuple(map(int, view.shape)) for name, view in self._views.items()}

    def read_tensors(self, names: list[str]) -> Iterator[Float32[np.ndarray, "..."]]:
        """Yield the tensors with these `names`, in order, as float32."""
        with self._open_archive() as archive:
            for name in names:
                (_, dtype, key, *_), offset, shape, strides = self._views[name]
                if not isinstance(dtype, np.dtype):
                    raise InputError(f"In {self.path}, {name} has an unsupported dtype.")
                # NumPy checks that the view lies within the bytes.
                byte_strides = [int(stride) * dtype.itemsize for stride in strides]
                data = archive.read(f"{self._directory}data/{key}")
                view = np.ndarray(shape, dtype, data, int(offset) * dtype.itemsize, byte_strides)
                yield view.astype(np.float32)

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        with translate_os_errors(self.path), self.path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    yield archive
            except InputError:
                raise
            except Exception as error:  # Unpickling may raise anything.
                raise InputError(f"{self.path} is not a PyTorch checkpoint, or is damaged.") from error


def is_torch_checkpoint(path: Path) -> bool:
    """Return whether the file is a zip archive. Raise `InputError` for the format before PyTorch 1.6."""
    with translate_os_errors(path), path.open("rb") as file:
        magic = file.read(9)
    if magic.startswith(b"\x80\x02\x8a\x0a"):
        raise InputError(f"{path} is in PyTorch's format from before 1.6: load it there and save it again.")
    return magic.startswith(b"PK\x03\x04")


class _Unpickler(pickle.Unpickler):
    """An unpickler that imports nothing. Its stubs are new objects, so one file can't affect the next."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return type(name, (dict,), {})
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _TensorView(storage, offset, shape, strides)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        methods = "__init__", "__call__", "__setstate__", "__setitem__", "append", "extend"
        return type(name, (), dict.fromkeys(methods, lambda *_, **__: None))

    def persistent_load(self, storage: Any) -> tuple[Any, ...]:
        tag, storage_class, *rest = storage
        return tag, STORAGE_DTYPES.get(storage_class.__name__), *rest


def _find_state_dict(saved: Any) -> dict[str, _TensorView]:
    if not isinstance(saved, dict):
        return {}
    state = next((saved[key] for key in STATE_DICT_KEYS if isinstance(saved.get(key), dict)), saved)
    views = {str(name): view for name, view in state.items() if isinstance(view, _TensorView)}
    while views:
        prefixes = [prefix for prefix in WRAPPER_PREFIXES if all(name.startswith(prefix) for name in views)]
        if not prefixes:
            break
        views = {name.removeprefix(prefixes[0]): view for name, view in views.items()}
    return views
