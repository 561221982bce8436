"""The evaluation protocols of the benchmarks and papers: queries, input size and tracker settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jaxtrack.ops.coordinates import Size
from jaxtrack.plugins import Registry


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Defines how a labeled video is presented to a tracker and scored."""

    task: Literal["first", "strided", "pointodyssey", "dynamic-replica", "flow"]
    """Selects the queries and the metrics."""
    video_size: Size | None = None
    """The (height, width) to which the video is resized before the tracker receives it."""
    frame_stride: int = 1
    """The tracker receives the frames whose indices are multiples of this."""
    model_size: Size | None = None
    """The model's input size, as for `jaxtrack.load`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Tracker settings, as for `jaxtrack.load`."""
    blurred: bool = False
    """Whether to read CVO's motion-blurred frames."""


_INDEPENDENT = {"one_at_a_time": True}
_THRESHOLD = {"visible_score": "product", "visible_threshold": 0.6}
_COTRACKER = {**_THRESHOLD, "support_grid": 5, "overwrite_query": False}
_TAPVID = Protocol(task="first", video_size=(256, 256), settings=_INDEPENDENT)
_SINGLE_POINT = replace(_TAPVID, settings={**_COTRACKER, **_INDEPENDENT, "local_grid": 8})

PROTOCOLS: Registry[Protocol] = Registry(
    "protocol",
    {
        "first": replace(_TAPVID, video_size=None),
        "strided": replace(_TAPVID, task="strided", video_size=None),
        "tapvid-first": _TAPVID,
        "tapvid-strided": replace(_TAPVID, task="strided"),
        "cotracker-first": _SINGLE_POINT,
        "cotracker-strided": replace(_SINGLE_POINT, task="strided"),
        "cotracker-rgb-stacking": replace(_SINGLE_POINT, frame_stride=5),
        "cotracker-joint": replace(_TAPVID, settings=_COTRACKER),
        "spot-first": replace(_TAPVID, model_size=(512, 512)),
        "alltracker-first": Protocol(task="first", model_size=(384, 512), settings=_INDEPENDENT | _THRESHOLD),
        "pointodyssey": Protocol(task="pointodyssey", settings={"support_grid": 5}),
        "dynamic-replica": Protocol(task="dynamic-replica", settings={"support_grid": 5}),
        "cvo": Protocol(task="flow", model_size=(512, 512)),
        "cvo-final": Protocol(task="flow", model_size=(512, 512), blurred=True),
    },
)
