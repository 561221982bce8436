"""Point tracking in JAX: where each point is, and whether it is visible, in every frame."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxtrack.errors import DamagedError, InputError

if TYPE_CHECKING:
    from jaxtrack.evaluation.evaluate import evaluate
    from jaxtrack.evaluation.report import Report
    from jaxtrack.inference.loading import load
    from jaxtrack.inference.stream import Stream, StreamTracks
    from jaxtrack.inference.tracker import Tracker
    from jaxtrack.io.exports import export
    from jaxtrack.io.flow import FlowFrame
    from jaxtrack.io.queries import grid_queries, read_queries
    from jaxtrack.io.tracks import Tracks
    from jaxtrack.training.launch import train
    from jaxtrack.types import Predictions

__version__ = "0.2.0"

__all__ = [
    "DamagedError",
    "FlowFrame",
    "InputError",
    "Predictions",
    "Report",
    "Stream",
    "StreamTracks",
    "Tracker",
    "Tracks",
    "evaluate",
    "export",
    "grid_queries",
    "load",
    "read_queries",
    "train",
]

# These are imported on first use, so that reading tracks or running --help does not import JAX.
_LAZY_MODULES = {
    "FlowFrame": "io.flow",
    "Predictions": "types",
    "Report": "evaluation.report",
    "Stream": "inference.stream",
    "StreamTracks": "inference.stream",
    "Tracker": "inference.tracker",
    "Tracks": "io.tracks",
    "evaluate": "evaluation.evaluate",
    "export": "io.exports",
    "grid_queries": "io.queries",
    "load": "inference.loading",
    "read_queries": "io.queries",
    "train": "training.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'jaxtrack' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxtrack.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
