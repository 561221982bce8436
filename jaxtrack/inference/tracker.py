"""`Tracker`: a model with its weights. It validates each call, and delegates the work."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import jax
import numpy as np

from jaxtrack.compilation import use_compilation_cache
from jaxtrack.config import build, require
from jaxtrack.inference.flow import iterate_flow, plan_flow, run_flow_request
from jaxtrack.inference.options import Options
from jaxtrack.inference.replicas import Replicas
from jaxtrack.inference.request import FlowRequest, TrackRequest, build_flow_request, build_track_request
from jaxtrack.inference.stream import Stream
from jaxtrack.inference.tracker_config import TrackerConfig
from jaxtrack.inference.tracking import run_track_request
from jaxtrack.io.disk import DiskArray, compute_checksum
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.flow_writer import FlowWriter
from jaxtrack.io.queries import as_queries
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video import Video
from jaxtrack.models.base import Model, Params
from jaxtrack.models.registry import apply_settings
from jaxtrack.ops.coordinates import Crop, Size

VideoSource = str | Path | np.ndarray | jax.Array | list | tuple | Video


class TrackArguments(TypedDict, total=False):
    """The keyword arguments that `Tracker.track` and `Tracker.track_to_disk` share."""

    start: int
    end: int | None
    crop: Crop | None
    previous: Tracks | None
    drop_missing: bool
    refill: int


class Tracker:
    """Tracks any number of videos and streams, and keeps no state between them. `load` creates one.

    Args:
        model: The model's config.
        params: Its parameters.
        size: The (height, width) to which every video is resized. By default, the model chooses.
        weights_sha256: The hash of the weights file, which results record.
        **options: Fields of `Options`.
    """

    def __init__(
        self,
        model: Model,
        params: Params,
        *,
        size: Size | None = None,
        weights_sha256: str | None = None,
        **options: Any,
    ) -> None:
        use_compilation_cache()
        self._config = TrackerConfig(
            model=model if size is None else apply_settings(model, size=size),
            replicas=Replicas.from_local_devices(params),
            options=build(Options, {"support_grid": model.support_grid} | options),
            is_size_fixed=size is not None,
        )
        self._weights_sha256 = weights_sha256
        self._weights_crc32: int | None = None

    def track(
        self,
        video: VideoSource,
        queries: Any = None,
        *,
        progress: bool = False,
        **arguments: Unpack[TrackArguments],
    ) -> Tracks[np.ndarray]:
        """Track points through a video. The frames before a query are filled by tracking backward.

        Args:
            video: A path, an array of frames `[T, H, W, 3]`, or an open `Video`.
            queries: `[N, 3]` rows of (t, x, y), a table with those columns, or the result of `read_queries`
                or `grid_queries`. Rows of one name are keyframes of one point. Optional with `previous`.
            progress: Whether to show a progress bar.

        Keyword Args:
            start (int): The first frame to track.
            end (int | None): Stop before this frame index. The result has a row for every frame of the video.
            crop (Crop | None): The (x, y, width, height) that the model sees. Queries and results are still
                in the whole frame's pixels.
            previous (Tracks | None): An earlier result for this video. Its points, keyframes and crop are
                kept, `queries` are added, and only segments whose keyframes have changed are tracked again.
            drop_missing (bool): Drop the points and keyframes of `previous` that are not in `queries`.
            refill (int): The side of a grid whose cells get a new point when they have lost theirs.

        Raises:
            InputError: If an argument is invalid.
            DamagedError: If the video can't be decoded to the end. Its `tracks` hold what was finished.
        """
        return self.run_request(build_track_request(video, queries, **arguments), progress=progress)

    def track_to_disk(
        self,
        video: VideoSource,
        queries: Any = None,
        *,
        folder: str | Path | None = None,
        progress: bool = False,
        **arguments: Unpack[TrackArguments],
    ) -> Tracks[DiskArray]:
        """Like `track`, but keep the result in temporary files, so that memory does not grow with the video.

        If the directory `folder` is given, it holds those files and a checkpoint, from which the same call
        resumes after an interruption. Delete it afterwards.
        """
        request, directory = (
            build_track_request(video, queries, **arguments),
            Path(folder) if folder else None,
        )
        return self.run_request(request, on_disk=True, checkpoint_directory=directory, progress=progress)

    def run_request(
        self,
        request: TrackRequest,
        *,
        on_disk: bool = False,
        checkpoint_directory: Path | None = None,
        progress: bool = False,
    ) -> Tracks:
        """Track a request from `build_track_request`, as `track` does, or with `on_disk`, `track_to_disk`."""
        allocate: Any = functools.partial(DiskArray, directory=checkpoint_directory) if on_disk else np.zeros
        settings = self._get_result_settings(request.region.size)
        return run_track_request(self._config, request, settings, allocate, checkpoint_directory, progress)

    def stream(self, queries: Any = None) -> Stream:
        """Start a stream, optionally with `[N, 3]` rows of (t, x, y) as its first points."""
        require(not self.model.offline, "An offline model can't stream: use the online one, cotracker3.")
        stream = Stream(self._config)
        if queries is not None:
            txy = as_queries(queries).txy
            stream.add(txy[:, 1:], txy[:, 0])
        return stream

    def flow(
        self,
        video: VideoSource,
        reference: int | None = None,
        *,
        spacing: int | None = None,
        start: int = 0,
        end: int | None = None,
        crop: Crop | None = None,
    ) -> Iterator[FlowFrame]:
        """Track every pixel of one frame through a video.

        Args:
            video: A path, an array of frames `[T, H, W, 3]`, or an open `Video`.
            reference: The index of the frame whose pixels are tracked. By default, `start`.
            spacing: Track a point every `spacing` of the model's pixels, and interpolate the rest. By
                default, 1 for a dense model and 8 for others.
            start: The first frame to track.
            end: Stop before this frame index.
            crop: The (x, y, width, height) that the model sees. Fields keep the whole frame's size: outside
                the crop, their flow is NaN and hidden, with a confidence of 0.

        Returns:
            The fields of the reference frame and the later frames, then those of earlier frames, backward.

        Raises:
            InputError: If an argument is invalid.
        """
        request = build_flow_request(video, reference, spacing=spacing, start=start, end=end, crop=crop)
        return iterate_flow(*plan_flow(self._config, request))

    def write_flow(
        self, request: FlowRequest, writer: FlowWriter, checkpoint_directory: Path, *, progress: bool = False
    ) -> None:
        """Write the fields of a request from `build_flow_request`. If interrupted, the same call resumes."""
        settings = self._get_result_settings(request.region.size)
        run_flow_request(self._config, request, settings, writer, checkpoint_directory, progress)

    @property
    def model(self) -> Model:
        """The model's config."""
        return self._config.model

    @property
    def options(self) -> Options:
        """The settings that apply to every model. `with_options` changes them."""
        return self._config.options

    @property
    def is_size_fixed(self) -> bool:
        """Whether `size` was given, so that `model.size` applies to every video."""
        return self._config.is_size_fixed

    @property
    def params(self) -> Params:
        """The model's parameters. They may be assigned."""
        return self._config.replicas[0]

    @params.setter
    def params(self, params: Params) -> None:
        self._config = replace(self._config, replicas=Replicas.from_local_devices(params))
        self._weights_sha256 = self._weights_crc32 = None

    @property
    def settings(self) -> dict[str, Any]:
        """The model's fields, the options and the hash of the weights: all that determines a result."""
        return asdict(self.model) | asdict(self.options) | {"weights_sha256": self._weights_sha256}

    def get_settings(self, frame_size: Size) -> dict[str, Any]:
        """Return `settings`, with the size to which frames of `frame_size` are resized."""
        return self.settings | {"size": list(self._config.create_transform(frame_size).model_size)}

    def with_options(self, **options: Any) -> "Tracker":
        """Return a copy with these fields of `Options` changed. It shares the weights."""
        return self._replace_config(options=build(Options, asdict(self.options) | options))

    def on(self, device: jax.Device, *others: jax.Device) -> "Tracker":
        """Return a copy that uses only these devices. The first encodes, and all share independent points."""
        return self._replace_config(replicas=Replicas(jax.device_put(self.params, device), others))

    def _replace_config(self, **changes: Any) -> "Tracker":
        tracker = copy.copy(self)
        tracker._config = replace(self._config, **changes)
        return tracker

    def _get_result_settings(self, frame_size: Size) -> dict[str, Any]:
        """Return `get_settings`, with a checksum if the weights come from no file, and so have no hash."""
        if self._weights_sha256:
            return self.get_settings(frame_size)
        if self._weights_crc32 is None:
            self._weights_crc32 = compute_checksum(map(np.atleast_1d, jax.tree.leaves(self.params)))
        return self.get_settings(frame_size) | {"weights_crc32": self._weights_crc32}
