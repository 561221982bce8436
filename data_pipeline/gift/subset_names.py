"""The names of GIFT's six subsets: one for each camera motion and texture class."""

from jaxtrack.analysis.texture import CLASSES

MOTIONS = ("normal", "complex")
SUBSETS = tuple(f"{motion}-{texture_class}" for motion in MOTIONS for texture_class in CLASSES)


def get_subset_name(clip_name: str) -> str:
    """Return the subset of a clip: "normal-low" for "normal-low-0003"."""
    return clip_name.rpartition("-")[0]
