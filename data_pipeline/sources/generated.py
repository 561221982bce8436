"""Generated clips as a dataset."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_pipeline.gift.training import Rooms
from data_pipeline.procedural import Procedural
from data_pipeline.sources.options import DatasetOptions
from jaxtrack.io.video import open_video
from jaxtrack.labels import LabeledTracks
from jaxtrack.plugins import Registry

GENERATORS: Registry[Any] = Registry("generator", {"procedural": Procedural, "rooms": Rooms})
"""Dataclasses with `generate_clips(seed, step, indices)`."""
DEFAULT_VIDEO_COUNT = 16
HELD_OUT_STEP = 2**40
"""No training run reaches this step, so its scenes are held out."""


def create_finder(name: str) -> Callable[[Any, DatasetOptions], list[Any]]:
    """Return a `Kind.find` that matches the literal path `name`."""
    return lambda path, options: [path] if str(path) == name else []


def read_part(path: Path, options: DatasetOptions) -> Iterator[LabeledTracks]:
    generator_class = GENERATORS[str(path)]
    generator = options.generator if isinstance(options.generator, generator_class) else generator_class()
    step = 0 if options.get_split("validation") == "train" else HELD_OUT_STEP
    indices = range(options.first_video, options.videos or DEFAULT_VIDEO_COUNT)
    for index, device_clip in enumerate(
        generator.generate_clips(options.seed, step, indices), options.first_video
    ):
        clip = jax.tree.map(np.asarray, device_clip)
        yield LabeledTracks(f"{index:05}", open_video(clip.frames), clip.xy, clip.visible, clip.labelled)
