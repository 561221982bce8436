"""The exceptions for invalid input, as opposed to a bug in jaxtrack."""

from pathlib import Path
from typing import Any


class InputError(ValueError):
    """A file, array or setting is invalid. The message is one line that states the cause."""


class DamagedError(InputError):
    """A video is corrupt or truncated at a frame.

    Attributes:
        path: The file that can't be decoded.
        frame: The index of the frame that can't be decoded.
        tracks: If the error interrupted `Tracker.track`, the `Tracks` of the finished frames. Otherwise None.
    """

    tracks: Any = None

    def __init__(self, path: Path, frame: int) -> None:
        super().__init__(path, frame)
        self.path, self.frame = path, frame

    def __str__(self) -> str:
        return f"{self.path} is damaged or truncated at frame {self.frame}."
