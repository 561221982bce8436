"""The result of tracking, and its file, `tracks.npz`."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float32, Float64, Int32

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, translate_os_errors
from jaxtrack.formats import check_format_version
from jaxtrack.io import npz
from jaxtrack.io.disk import DiskArray, Rows
from jaxtrack.io.fingerprint import VideoFingerprint, compute_source_digest
from jaxtrack.io.video import Video, open_video
from jaxtrack.io.video.read_options import parse_read_options
from jaxtrack.types import EXTRA_PREFIX, Predictions

FORMAT_VERSION = 1
PER_FRAME_DTYPES = {"xy": np.float32, "visible": np.bool_, "confidence": np.float32}
FINGERPRINT_DTYPES = {"video_digest": np.str_, "video_frames": np.int64, "video_signatures": np.uint8}


@dataclass(frozen=True, eq=False)
class Tracks[Rows: (np.ndarray, DiskArray)](Predictions[Rows]):
    """The tracks of N points in the T frames of a video, and what they were made from.

    `xy`, `visible`, `confidence` and `extras` are those of `Predictions`. They are NumPy arrays in a
    `Tracks[np.ndarray]`. A `Tracks[DiskArray]` keeps them on disk, for results of any length.
    """

    queries: Float32[np.ndarray, "Q 3"]
    """Rows of (t, x, y)."""
    query_point: Int32[np.ndarray, " Q"]
    """The point that each query belongs to."""
    times: Float64[np.ndarray, " T"]
    """Seconds from the first frame."""
    names: tuple[str, ...]
    """The name of each point."""
    size: tuple[int, int]
    """The frame's (height, width)."""
    model: str
    """The model's name."""
    settings: dict[str, Any]
    """The model's fields, the options, the identity of the weights, and any `start`, `end` and `crop`."""
    partial: bool = False
    """Whether a decode error kept some frames from being tracked."""
    pixel_aspect: float = 1.0
    """The width of the video's stored pixels divided by their height."""
    stored_size: tuple[int, int] | None = None
    """The video's (height, width) before the stretch to square pixels. None means `size`."""
    read_options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments with which `open_video` read the video."""
    fingerprint: VideoFingerprint | None = None
    """What `check_video` compares. If None, only the frame count and size identify the video."""

    def __post_init__(self) -> None:
        _check_arrays(self)

    @property
    def tracked_frames(self) -> range:
        """The frames from `start` to before `end`. All others are NaN and hidden."""
        return get_tracked_frames(self.settings, len(self.times))

    def match_crop(self, video: Video) -> Video:
        """Return `video`, without its container's crop if these tracks have the uncropped size."""
        return video if self.size == (video.height, video.width) else video.open_uncropped()

    def check_video(self, video: Any) -> None:
        """Raise `InputError` unless `video`, a path, an array or a `Video`, has the frames that were tracked.

        Partial tracks also accept a longer video that begins with those frames, such as the repaired file.
        """
        video = self.match_crop(open_video(video, partial=True))
        frame_count, (height, width) = len(self.times), self.size
        has_length = frame_count <= len(video) if self.partial else frame_count == len(video)
        if video.decode_error and len(video) < frame_count:
            raise video.decode_error
        require(
            has_length and (height, width) == (video.height, video.width),
            f"The tracks are of another video: {frame_count} frames of {width} × {height} pixels, "
            f"where this one has {len(video)} of {video.width} × {video.height}.",
        )
        if self.fingerprint is None:
            return
        if video.path and video.read_options != self.read_options:
            with suppress(InputError):  # A converted copy may not have the recorded channel.
                options = asdict(parse_read_options(**self.read_options))
                video = self.match_crop(open_video(video.path, partial=True, **options))
        if video.files and compute_source_digest(video) == self.fingerprint.digest:
            return
        # The intensity range of a deep video is estimated from all its frames, so it changes on repair.
        mismatch = self.fingerprint.find_mismatch(video, fit_intensity=frame_count < len(video))
        require(
            mismatch is None,
            f"The tracks are of another video: frame {mismatch} of {video.path or 'the array'} "
            "differs from the frame that was tracked.",
        )

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write a file that `np.load` reads, at exactly `path`.

        An existing file that jaxtrack did not write is replaced only with `force`.
        """
        check_outputs([Path(path)], [], force=force)
        metadata = {
            "format_version": np.array(FORMAT_VERSION, np.int32),
            "queries": self.queries,
            "query_point": self.query_point,
            "times": self.times,
            "names": np.array(self.names, np.str_),
            "size": np.array(self.size, np.int32),
            "model": np.array(self.model),
            "settings": np.array(json.dumps(self.settings)),
            **({"partial": np.True_} if self.partial else {}),
            **({"pixel_aspect": np.array(self.pixel_aspect)} if self.pixel_aspect != 1 else {}),
            **({"stored_size": np.array(self.stored_size, np.int32)} if self.stored_size else {}),
            **({"read_options": np.array(json.dumps(self.read_options))} if self.read_options else {}),
            **(dict(zip(FINGERPRINT_DTYPES, self.fingerprint, strict=True)) if self.fingerprint else {}),
        }
        row_arrays = [
            (key, array, PER_FRAME_DTYPES.get(key, array.dtype)) for key, array in self.get_arrays().items()
        ]
        npz.save(path, metadata, row_arrays)

    @staticmethod
    def load(path: str | Path) -> "Tracks[np.ndarray]":
        """Read a tracks file into memory. `open_tracks` reads one of any length."""
        return _read_tracks(Path(path), np.empty)


@contextmanager
def open_tracks(path: str | Path) -> Iterator[Tracks[DiskArray]]:
    """Validate a tracks file of any length, and unpack its per-frame arrays to temporary files."""
    tracks = _read_tracks(Path(path), DiskArray)
    try:
        yield tracks
    finally:
        for array in tracks.get_arrays().values():
            array.close()


def get_tracked_frames(settings: Mapping[str, Any], frame_count: int) -> range:
    """Return the range that the `settings` of a result record, for a video of `frame_count` frames."""
    return range(settings.get("start", 0), settings.get("end", frame_count))


def _check_arrays(tracks: Tracks) -> None:
    frame_count, point_count, query_count = len(tracks.times), len(tracks.names), len(tracks.queries)
    arrays = {
        **tracks.get_arrays(),
        "queries": tracks.queries,
        "query_point": tracks.query_point,
    }
    expected_shapes = {
        "xy": (frame_count, point_count, 2),
        "visible": (frame_count, point_count),
        "confidence": (frame_count, point_count),
        "queries": (query_count, 3),
        "query_point": (query_count,),
    }
    for key, values in arrays.items():
        expected = expected_shapes.get(key, (frame_count, point_count, *values.shape[2:]))
        require(
            values.shape == expected,
            f"With {frame_count} times and {point_count} names, "
            f"{key} must be {list(expected)}, got {list(values.shape)}.",
        )
    if len(invalid := tracks.query_point[(tracks.query_point < 0) | (tracks.query_point >= point_count)]):
        raise InputError(f"query_point must be from 0 to {point_count - 1}, got {invalid[0]}.")


def _read_tracks(path: Path, allocate: Callable[[tuple[int, ...], Any], Rows]) -> Tracks[Rows]:
    with translate_os_errors(path):
        file = path.open("rb")
    try:
        with file, zipfile.ZipFile(file) as archive:
            version = npz.read_array(archive, "format_version", np.int64).item()
            check_format_version(version, FORMAT_VERSION, "It")
            height, width = npz.read_array(archive, "size", np.int64).tolist()
            member_keys = [name.removesuffix(".npy") for name in archive.namelist()]
            extra_dtypes = {
                key: npz.read_dtype(archive, key) for key in member_keys if key.startswith(EXTRA_PREFIX)
            }
            arrays = {
                key: npz.read_rows(archive, key, dtype, allocate)
                for key, dtype in (PER_FRAME_DTYPES | extra_dtypes).items()
            }
            return Tracks(
                **vars(Predictions.from_arrays(arrays)),
                queries=npz.read_array(archive, "queries", np.float32),
                query_point=npz.read_array(archive, "query_point", np.int32),
                times=npz.read_array(archive, "times", np.float64),
                names=tuple(npz.read_array(archive, "names", np.str_).tolist()),
                size=(height, width),
                model=npz.read_array(archive, "model", np.str_).item(),
                settings=dict(json.loads(npz.read_array(archive, "settings", np.str_).item())),
                partial=npz.read_optional(archive, "partial", np.bool_, False),
                pixel_aspect=npz.read_optional(archive, "pixel_aspect", np.float64, 1.0),
                stored_size=tuple(npz.read_optional(archive, "stored_size", np.int64, ())) or None,
                read_options=dict(json.loads(npz.read_optional(archive, "read_options", np.str_, "{}"))),
                fingerprint=_read_fingerprint(archive),
            )
    except InputError as error:
        raise InputError(f"Can't read tracks from {path}. {error}") from error
    except npz.READ_ERRORS as error:
        raise InputError(f"{path} is not a tracks file, or is damaged.") from error


def _read_fingerprint(archive: zipfile.ZipFile) -> VideoFingerprint | None:
    if "video_signatures.npy" not in archive.namelist():
        return None
    digest, frames, signatures = (
        npz.read_array(archive, name, dtype) for name, dtype in FINGERPRINT_DTYPES.items()
    )
    return VideoFingerprint(digest.item(), frames, signatures)
