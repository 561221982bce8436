"""Sources of the predictions to score: a `Tracker`, a baseline, or the files that another tracker saved."""

import typing
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from zipfile import ZipFile

import jax
import numpy as np
from jaxtyping import Bool, Float32

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.evaluation.baselines import BASELINES, BaselinePredictor
from jaxtrack.evaluation.protocols import Protocol
from jaxtrack.evaluation.queries import QueryArray
from jaxtrack.files import translate_os_errors
from jaxtrack.inference.loading import load, split_settings
from jaxtrack.inference.tracker import Tracker
from jaxtrack.io import npz
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import Video
from jaxtrack.ops.coordinates import Size
from jaxtrack.plugins import import_plugins
from jaxtrack.provenance import is_own_output
from jaxtrack.threads import get_cpu_count
from jaxtrack.types import Predictions


@typing.runtime_checkable
class Predictor(typing.Protocol):
    """Anything that `jaxtrack.evaluate` can score. `name` is the video's name in its dataset."""

    def predict_tracks(self, name: str, video: Video, queries: QueryArray, backward: bool) -> Predictions:
        """Track `queries`, rows of (t, x, y). Frames before a query are scored only if `backward` is true."""

    def predict_flow(self, name: str, video: Video) -> FlowFrame:
        """Return the flow from the first frame of `video` to its last."""


ModelSource = str | Path | Tracker | Predictor


@dataclass(frozen=True)
class TrackerPredictor:
    """Runs a `Tracker`."""

    tracker: Tracker

    def predict_tracks(self, name: str, video: Video, queries: QueryArray, backward: bool) -> Predictions:
        return self.tracker.with_options(backward=backward).track(video, queries)

    def predict_flow(self, name: str, video: Video) -> FlowFrame:
        return deque(self.tracker.flow(video), maxlen=1).pop()


@dataclass(frozen=True)
class FilePredictor:
    """Reads each video's predictions from NAME.npz in `directory`: `visible`, and `xy` or `flow`."""

    directory: str | Path

    def predict_tracks(self, name: str, video: Video, queries: QueryArray, backward: bool) -> Predictions:
        path = build_video_path(self.directory, name, ".npz")
        xy, visible = _read_predictions(path, "xy", (len(video), len(queries)))
        if is_own_output(path):  # Another tracker's file does not identify its video.
            try:
                Tracks.load(path).check_video(video)
            except InputError as error:
                raise InputError(f"Can't score {path}. {error}") from error
        return Predictions(xy, visible, visible.astype(np.float32))

    def predict_flow(self, name: str, video: Video) -> FlowFrame:
        path = build_video_path(self.directory, name, ".npz")
        flow, visible = _read_predictions(path, "flow", (video.height, video.width))
        return FlowFrame(len(video) - 1, flow, visible, visible.astype(np.float32))


def create_predictors(
    model: ModelSource, protocol: Protocol, settings: Mapping[str, Any] | None = None
) -> tuple[list[Predictor], dict[str, Any]]:
    """Return predictors that can run concurrently, and a description of `model` for the report.

    A tracker gets one predictor per device, and a baseline one per CPU. `settings` override the protocol's.
    """
    settings = {key: value for key, value in (settings or {}).items() if value is not None}
    import_plugins()
    is_baseline = isinstance(model, str) and model in BASELINES and not Path(model).exists()
    if is_baseline or isinstance(model, Predictor):
        require(not settings, f"{model} has no settings, got {', '.join(settings)}.")
        if isinstance(model, FilePredictor):
            return [model], {"tracks": str(model.directory)}
        if isinstance(model, Predictor):
            return [model], {"model": type(model).__name__}
        return [BaselinePredictor(BASELINES[str(model)])] * get_cpu_count(), {"model": model}

    arguments: dict[str, Any] = {"size": protocol.model_size, **protocol.settings, **settings}
    tracker = _reconfigure(model, **arguments) if isinstance(model, Tracker) else load(model, **arguments)
    predictors: list[Predictor] = [TrackerPredictor(tracker.on(device)) for device in jax.local_devices()]
    return predictors, {"model": tracker.model.name, **tracker.settings}


def build_video_path(directory: str | Path, name: str, suffix: str) -> Path:
    """Return the path for the video `name`, which is percent-encoded so that it cannot leave `directory`."""
    return Path(directory, quote(name, safe="") + suffix)


def _reconfigure(tracker: Tracker, /, size: Size | None, **settings: Any) -> Tracker:
    """Return a copy of `tracker` with `settings`, and with the input size fixed to `size` if it is given."""
    model, options = split_settings(tracker.model, settings)
    tracker = tracker.with_options(**options)
    if size is None and model == tracker.model:
        return tracker
    if size is None and tracker.is_size_fixed:
        size = model.size
    weights_sha256 = tracker.settings["weights_sha256"]
    return Tracker(model, tracker.params, size=size, weights_sha256=weights_sha256, **asdict(tracker.options))


def _read_predictions(
    path: Path, key: str, shape: tuple[int, int]
) -> tuple[Float32[np.ndarray, "A B 2"], Bool[np.ndarray, "A B"]]:
    """Read the arrays `key` and "visible", whose leading axes must be `shape`."""
    with translate_os_errors(path):
        try:
            with ZipFile(path) as archive:
                vectors = npz.read_array(archive, key, np.float32)
                visible = npz.read_array(archive, "visible", np.float32) > 0.5
        except npz.READ_ERRORS as error:
            reason = error if isinstance(error, InputError) else "It is not a NumPy archive of numbers."
            raise InputError(f"Can't score {path}. {reason}") from error
    require(
        (vectors.shape, visible.shape) == ((*shape, 2), shape),
        f"In {path}, {key} and visible must have the shapes {[*shape, 2]} and {list(shape)}, "
        f"got {list(vectors.shape)} and {list(visible.shape)}.",
    )
    return vectors, visible
