"""Writers for each kind of flow output. They take frames in any order, and can resume from a checkpoint."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float64

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import get_file_status
from jaxtrack.io import flow, npz
from jaxtrack.io.disk import Allocator
from jaxtrack.io.flow import FlowFrame
from jaxtrack.io.tracks import get_tracked_frames


@dataclass(frozen=True, eq=False)
class FlowMetadata:
    """What every output of one flow job records."""

    times: Float64[np.ndarray, " T"]
    """Of every frame of the video."""
    size: tuple[int, int]
    reference: int
    model: str
    settings: dict[str, Any]
    job_digest: str

    @property
    def frames(self) -> range:
        """The frames that the job writes."""
        return get_tracked_frames(self.settings, len(self.times))

    def save_archive(self, path: Path, frames: list[int], arrays: Mapping[str, Any], **members: Any) -> None:
        """Write an archive of `frames`, with the `arrays` of `FIELD_DTYPES` and any further `members`."""
        members = {
            "format_version": flow.FORMAT_VERSION,
            "frames": np.array(frames, np.int64),
            "times": self.times[frames],
            "reference": self.reference,
            "model": self.model,
            "settings": json.dumps(self.settings),
            **members,
        }
        npz.save(path, members, [(name, arrays[name], dtype) for name, dtype in flow.FIELD_DTYPES.items()])


class FlowWriter(ABC):
    """Call `start`, then `write` for every frame, then `finish`."""

    def __init__(self, path: Path, force: bool) -> None:
        self.path, self._force = path, force

    @property
    def checkpoint_anchor(self) -> Path:
        """The path next to which the checkpoint is kept, on the output's file system."""
        return self.path

    @abstractmethod
    def list_files(self, frames: range) -> list[Path]:
        """Return every file that will be written."""

    def start(
        self,
        metadata: FlowMetadata,
        staging_directory: Path,
        allocate: Allocator,
        state: Mapping[str, np.ndarray],
    ) -> bool:
        """Return whether the frames written before `state`, from `state_dict`, are still intact.

        Files are written in `staging_directory` and then moved, so a kill leaves no temporary files
        among the outputs.
        """
        self._metadata, self._staging_directory = metadata, staging_directory
        return self._restore(allocate, state)

    @abstractmethod
    def _restore(self, allocate: Allocator, state: Mapping[str, np.ndarray]) -> bool: ...

    @abstractmethod
    def write(self, field: FlowFrame) -> None: ...

    @abstractmethod
    def read(self, frame: int) -> FlowFrame: ...

    @abstractmethod
    def state_dict(self) -> dict[str, np.ndarray]: ...

    def finish(self) -> None:  # noqa: B027
        """Make the output complete."""


class ArchiveWriter(FlowWriter):
    """Collects the frames in the checkpoint's arrays. The archive appears only when it is complete."""

    def list_files(self, frames: range) -> list[Path]:
        return [self.path]

    def _restore(self, allocate: Allocator, state: Mapping[str, np.ndarray]) -> bool:
        shape = len(self._metadata.frames), *self._metadata.size
        self._arrays = {
            name: allocate((*shape, 2) if name == "flow" else shape, dtype)
            for name, dtype in flow.FIELD_DTYPES.items()
        }
        return bool(state)

    def write(self, field: FlowFrame) -> None:
        row = self._metadata.frames.index(field.frame)
        for name, array in self._arrays.items():
            array[row : row + 1] = getattr(field, name)

    def read(self, frame: int) -> FlowFrame:
        row = self._metadata.frames.index(frame)
        return FlowFrame(frame, **{name: array[row : row + 1][0] for name, array in self._arrays.items()})

    def state_dict(self) -> dict[str, np.ndarray]:
        return {}

    def finish(self) -> None:
        staged = self._staging_directory / "flow.npz"
        self._metadata.save_archive(staged, list(self._metadata.frames), self._arrays)
        shutil.move(staged, self.path.resolve())


class PerFrameWriter(FlowWriter):
    """Publishes each frame when it is done. Modification times reveal later deletion or replacement."""

    def list_files(self, frames: range) -> list[Path]:
        return [file for frame in frames for file in self._get_frame_files(frame)]

    def _restore(self, allocate: Allocator, state: Mapping[str, np.ndarray]) -> bool:
        self._mtimes = np.zeros(len(self._metadata.times), np.int64)
        saved = state.get("mtimes", self._mtimes)
        if all(self._get_mtime(frame) == saved[frame] for frame in np.flatnonzero(saved).tolist()):
            self._mtimes = saved
        return bool(self._mtimes.any())

    def write(self, field: FlowFrame) -> None:
        staged_files = self._stage_frame(field)
        if not self._mtimes.any():
            self._remove_earlier_output()
        for staged, file in zip(staged_files, self._get_frame_files(field.frame), strict=True):
            shutil.move(staged, file.resolve())
        self._mtimes[field.frame] = self._get_mtime(field.frame)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"mtimes": self._mtimes}

    def _get_mtime(self, frame: int) -> int:
        """Return the latest modification time of the frame's files, or -1 if one is missing."""
        statuses = list(map(get_file_status, self._get_frame_files(frame)))
        return max(status.st_mtime_ns for status in statuses if status) if all(statuses) else -1

    @abstractmethod
    def _get_frame_files(self, frame: int) -> list[Path]: ...

    @abstractmethod
    def _stage_frame(self, field: FlowFrame) -> list[Path]: ...

    @abstractmethod
    def _remove_earlier_output(self) -> None: ...


class FloWriter(PerFrameWriter):
    """Writes a `.flo` file and a visibility mask for each frame."""

    def read(self, frame: int) -> FlowFrame:
        return flow.read_flo(self.path, frame)

    def _get_frame_files(self, frame: int) -> list[Path]:
        return flow.get_flo_pair(self.path, frame)

    def _stage_frame(self, field: FlowFrame) -> list[Path]:
        flow.write_flo(self._staging_directory / "frame.flo", [field])
        return flow.get_flo_pair(self._staging_directory / "frame.flo", field.frame)

    def _remove_earlier_output(self) -> None:
        flow.remove_flo_files(self.path)


class DirectoryWriter(PerFrameWriter):
    """Writes an archive for each frame."""

    @property
    def checkpoint_anchor(self) -> Path:
        return self.path / "flow"

    def read(self, frame: int) -> FlowFrame:
        (field,) = flow.read_flow(self._get_frame_files(frame)[0])
        return field

    def _restore(self, allocate: Allocator, state: Mapping[str, np.ndarray]) -> bool:
        """Also refuse a directory with numbered archives other than this job's frames, unless forced."""
        outputs = set(self.list_files(self._metadata.frames))
        for file in flow.list_frame_archives(self.path):
            message = f"{self.path} already holds numbered .npz files, such as {file.name}"
            if self._force and file in outputs:
                continue
            try:
                job_digest = flow.read_header(file).job_digest
            except InputError as error:
                raise InputError(f"{message}, which is not flow: choose another directory.") from error
            require(file.stem.isdecimal(), f"{message}, which is not a frame: choose another directory.")
            require(
                self._force or job_digest == self._metadata.job_digest,
                f"{message}, of another video, model or settings: choose another directory, "
                "or replace them with --force.",
            )
        return super()._restore(allocate, state)

    def _get_frame_files(self, frame: int) -> list[Path]:
        return [self.path / f"{frame:06}.npz"]

    def _stage_frame(self, field: FlowFrame) -> list[Path]:
        metadata, staged = self._metadata, self._staging_directory / "frame.npz"
        arrays = {name: getattr(field, name)[None] for name in flow.FIELD_DTYPES}
        metadata.save_archive(
            staged, [field.frame], arrays, frame_count=len(metadata.times), job_digest=metadata.job_digest
        )
        return [staged]

    def _remove_earlier_output(self) -> None:
        for file in flow.list_frame_archives(self.path):
            file.unlink()


def create_flow_writer(path: Path, *, force: bool = False) -> FlowWriter:
    """Choose the writer by the suffix of `path`. With `force`, a directory's earlier flow is replaced."""
    writers: dict[str, Callable[[Path, bool], FlowWriter]] = {".npz": ArchiveWriter, ".flo": FloWriter}
    require(
        path.suffix.lower() in (*writers, "") or path.is_dir(),
        f"The output path must end in .npz or .flo, or have no suffix for a directory, got {path}.",
    )
    return writers.get(path.suffix.lower(), DirectoryWriter)(path, force)
