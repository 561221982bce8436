"""Flow files: one archive, a directory with an archive per frame, or numbered Middlebury `.flo` files."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import cv2
import numpy as np
from jaxtyping import Bool, Float32

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, translate_os_errors, write_atomically
from jaxtrack.formats import check_format_version
from jaxtrack.io import npz
from jaxtrack.io.disk import report_full_disk
from jaxtrack.io.tracks import get_tracked_frames
from jaxtrack.provenance import is_own_output

FORMAT_VERSION = 1
FIELD_DTYPES = {"flow": np.float32, "visible": np.bool_, "confidence": np.float32}


class FlowFrame(NamedTuple):
    """Where each pixel of the reference frame is in one frame: pixel (x, y) is at (x, y) + `flow[y, x]`."""

    frame: int
    """The frame's index in the video."""
    flow: Float32[np.ndarray, "H W 2"]
    """In the video's pixels. It is NaN outside the crop, if there is one."""
    visible: Bool[np.ndarray, "H W"]
    confidence: Float32[np.ndarray, "H W"]


class FlowHeader(NamedTuple):
    """What one archive says about the frames that it holds and the job that wrote it."""

    frames: list[int]
    reference: int
    job_frames: range | None
    """All frames of the job. Only per-frame archives record them, and those of the first release don't."""
    job_digest: str | None
    """Equal in all per-frame archives of one video, model and settings."""


def read_flow(path: Path) -> Iterator[FlowFrame]:
    """Read an archive, or a directory of per-frame archives. An unfinished directory is refused at once."""
    return _read_frames(_read_headers(path))


def export_flow(source: Path, path: Path, *, force: bool = False) -> int:
    """Write the flow at `source` as `.flo` files, after checking every output. Return the frame count."""
    headers = _read_headers(source)
    frames = [frame for header in headers.values() for frame in header.frames]
    check_outputs([file for frame in frames for file in get_flo_pair(path, frame)], headers, force=force)
    if len(frames) > 1:  # A single per-frame archive adds to the sequence instead of replacing it.
        remove_flo_files(path)
    return write_flo(path, _read_frames(headers))


def write_flo(path: Path, frames: Iterable[FlowFrame]) -> int:
    """Write NAME.000012.flo in Middlebury's format, with visibility in NAME.000012.png. Return the count."""
    count = 0
    for field in frames:
        flo_path, mask_path = get_flo_pair(path, field.frame)
        height, width = field.visible.shape
        with (
            report_full_disk(flo_path.parent),
            write_atomically(flo_path) as flo,
            write_atomically(mask_path) as mask,
        ):
            # `cv2.writeOpticalFlow` would not say why a write failed, as on a full disk.
            header = b"PIEH" + np.array([width, height], "<i4").tobytes()
            flo.write_bytes(header + field.flow.astype("<f4").tobytes())
            mask.write_bytes(cv2.imencode(".png", field.visible * np.uint8(255))[1].tobytes())
        count += 1
    return count


def read_flo(path: Path, frame: int) -> FlowFrame:
    """Read one frame of a `.flo` sequence. The format has no confidence, so it repeats the visibility."""
    flo_path, mask_path = get_flo_pair(path, frame)
    visible = np.asarray(cv2.imread(str(mask_path), cv2.IMREAD_GRAYSCALE)) > 0
    return FlowFrame(frame, cv2.readOpticalFlow(str(flo_path)), visible, visible.astype(np.float32))


def remove_flo_files(path: Path) -> None:
    """Delete the pairs that jaxtrack wrote as `path` earlier, so that frames of two runs are never mixed."""
    for file in list(get_flo_path(path, 0).parent.glob("*.flo")):
        match = re.search(r"([0-9]{6,})\.flo$", file.name)
        if match and file == get_flo_path(path, int(match[1])) and is_own_output(file):
            for member in get_flo_pair(path, int(match[1])):
                member.unlink()


def get_flo_path(path: Path, frame: int) -> Path:
    """Return the file of `frame` in the sequence `path`, which is NAME.flo or a directory."""
    return path.with_suffix(f".{frame:06}.flo") if path.suffix else path / f"{frame:06}.flo"


def get_flo_pair(path: Path, frame: int) -> list[Path]:
    """Return the paths of a frame's flow and its visibility mask."""
    return [get_flo_path(path, frame), get_flo_path(path, frame).with_suffix(".png")]


def list_frame_archives(directory: Path) -> list[Path]:
    """Return the numbered archives, without the hidden temporary files that a killed process leaves."""
    files = (file for file in directory.glob("*[0-9].npz") if not file.name.startswith("."))
    return sorted(files, key=lambda file: (len(file.name), file.name))


def read_header(path: Path) -> FlowHeader:
    with _open_archive(path) as archive:
        frame_count = npz.read_optional(archive, "frame_count", np.int64, None)
        settings = dict(json.loads(npz.read_optional(archive, "settings", np.str_, "{}")))
        return FlowHeader(
            npz.read_array(archive, "frames", np.int64).tolist(),
            npz.read_array(archive, "reference", np.int64).item(),
            get_tracked_frames(settings, frame_count) if frame_count else None,
            npz.read_optional(archive, "job_digest", np.str_, None),
        )


def _read_headers(path: Path) -> dict[Path, FlowHeader]:
    if not path.is_dir():
        return {path: read_header(path)}
    headers = {file: read_header(file) for file in list_frame_archives(path)}
    jobs = {(header.reference, header.job_frames, header.job_digest) for header in headers.values()}
    require(len(jobs) == 1, f"{path} must hold the frames of one flow job, got {len(jobs)} jobs.")
    ((reference, job_frames, _),) = jobs
    present = {frame for header in headers.values() for frame in header.frames}
    job_frames = job_frames or range(max([reference, *present]) + 1)
    if missing := [frame for frame in job_frames if frame not in present]:
        raise InputError(
            f"The flow in {path} is unfinished: {len(missing)} of {len(job_frames)} frames are missing, "
            f"from frame {missing[0]}. Run the same `jaxtrack flow` command again to finish it."
        )
    return headers


def _read_frames(headers: dict[Path, FlowHeader]) -> Iterator[FlowFrame]:
    for path, header in headers.items():
        with _open_archive(path) as archive:
            # A checksum is otherwise verified only after the member's last row has been used.
            require(archive.testzip() is None, "It is damaged.")
            rows = [npz.iterate_rows(archive, name, dtype) for name, dtype in FIELD_DTYPES.items()]
            yield from (FlowFrame(*values) for values in zip(header.frames, *rows, strict=True))


@contextmanager
def _open_archive(path: Path) -> Iterator[ZipFile]:
    try:
        with translate_os_errors(path), ZipFile(path) as archive:
            version = npz.read_array(archive, "format_version", np.int64).item()
            check_format_version(version, FORMAT_VERSION, "It")
            yield archive
    except npz.READ_ERRORS as error:
        raise InputError(f"Can't read flow from {path}. {error}") from error
