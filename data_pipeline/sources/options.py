"""The options that every dataset reader receives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    training: bool = False
    """If true, positions that the dataset does not guarantee are NaN, and CVO yields frame pairs."""
    split: str = ""
    """If empty, "train" for training, and otherwise the split that papers evaluate on."""
    videos: int | None = None
    """The maximum number of videos to read. None reads all."""
    first_video: int = 0
    """The index at which the reader of a `seekable` kind starts."""
    video_options: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of `open_video`, for the kinds that read video files."""
    blurred: bool = False
    """Whether to use CVO's frames with motion blur."""
    point_count: int = 256
    """The number of tracks to derive from a Kubric scene."""
    seed: int = 0
    generator: object = None
    """The configured generator of clips. It is ignored unless it has the requested generator's type."""

    def get_split(self, evaluation_split: str) -> str:
        """Return `split`, or by default "train" for training and `evaluation_split` otherwise."""
        return self.split or ("train" if self.training else evaluation_split)
