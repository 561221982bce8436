"""Importing optional dependencies, which the package's extras install."""

import importlib
from typing import Any

from jaxtrack.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or raise an `InputError` that names the `extra` which installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is in jaxtrack's extra `{extra}`: "
            f'run `pip install ".[{extra}]"` in the checkout.'
        ) from error
