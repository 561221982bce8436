"""Videos with ground truth, which dataset readers produce and evaluation consumes."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxtrack.config import require
from jaxtrack.io.video import Video


@dataclass(frozen=True, eq=False)
class LabeledTracks:
    """A video and its ground-truth tracks, in the video's pixels."""

    name: str
    video: Video
    xy: Float[np.ndarray, "T N 2"]
    visible: Bool[np.ndarray, "T N"]
    labelled: Bool[np.ndarray, "T N"]
    """True where an entry has a label. Elsewhere `xy` may be NaN."""

    def __post_init__(self) -> None:
        require(
            len(self.xy) == len(self.video),
            f"{self.name} has {len(self.video)} frames, but labels for {len(self.xy)}.",
        )

    def select_tracks(self, index: np.ndarray) -> "LabeledTracks":
        """Return the tracks that `index`, an integer array or a boolean mask, selects."""
        arrays = (array[:, index] for array in (self.xy, self.visible, self.labelled))
        return LabeledTracks(self.name, self.video, *arrays)


@dataclass(frozen=True, eq=False)
class LabeledFlow:
    """A video and the ground-truth flow from its first frame to its last."""

    name: str
    video: Video
    flow: Float[np.ndarray, "H W 2"]
    visible: Bool[np.ndarray, "H W"]


LabeledVideo = LabeledTracks | LabeledFlow
