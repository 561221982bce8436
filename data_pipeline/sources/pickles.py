"""Pickles of plain data and NumPy arrays. Other globals are rejected, so a file cannot execute code."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_NUMPY_GLOBALS = {("multiarray", "scalar"), ("numeric", "_frombuffer")}
ALLOWED_GLOBALS = {
    ("numpy", "dtype"),
    ("collections", "OrderedDict"),
    ("_codecs", "encode"),  # Protocol 2 encodes bytes with this.
    *((f"numpy._core.{module}", name) for module, name in _NUMPY_GLOBALS),
}
REPLACED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): lambda shape, dtype, data: np.frombuffer(data, dtype).reshape(shape),
    ("numpy._core.multiarray", "_reconstruct"): lambda _, shape, dtype: np.empty(shape, dtype),
    # RoboTAP's videos. The ndarray subclass is only an argument of `_reconstruct`, which ignores it.
    ("mediapy", "_VideoArray"): None,
}
"""The real `ndarray` constructor could interpret a file's bytes as object pointers."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) in REPLACED_GLOBALS:
            return REPLACED_GLOBALS[module, name]
        if (module, name) not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only arrays and plain data are loaded"
            )
        return super().find_class(module, name)


def load_pickle(file: io.BufferedIOBase) -> Any:
    return _Unpickler(file).load()


def dump_items(file: io.BufferedIOBase, items: Iterator[tuple[str, Any]]) -> None:
    """Pickle `items` as an `OrderedDict`, one item at a time, without using NumPy's private modules."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return np.ndarray, (value.shape, value.dtype.str, bytearray(np.ascontiguousarray(value).data))
            return (OrderedDict, (), None, None, items) if value is items else NotImplemented

    pickler = Pickler(file, 5)
    pickler.fast = True  # Disable the memo, which would retain everything written.
    pickler.dump(items)


def load_object_array(path: Path) -> Any:
    """Load the single object that `numpy.save` pickled in `path`."""
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            np.lib.format.read_array_header_1_0(file)
        else:
            np.lib.format.read_array_header_2_0(file)
        return load_pickle(file).item()
