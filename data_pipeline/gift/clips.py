"""One clip of the benchmark: drawing it by the paper's rules, and writing its folder."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from jaxtyping import Bool, Float

from data_pipeline.gift import labels
from data_pipeline.gift.cameras import film
from data_pipeline.gift.furniture import Stock
from data_pipeline.gift.scenes import arranged, in_room
from data_pipeline.gift.stage import Stage
from data_pipeline.gift.targets import Target
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.evaluation.gift import MOTIONS
from jaxtrack.files import written_whole
from jaxtrack.io import npz
from jaxtrack.io.video_writer import write_video

SCENES, TARGETS, POINTS, FEWEST_VISIBLE = 30, 4, 10, 5
RAYS, ATTEMPTS = 600, 200
LABELS_NAME = "labels.npz"
MAPS = {
    "depth": ((), np.uint16),
    "masks": ((), np.uint8),
    "normals": ((3,), np.int8),
    "flow": ((2,), np.float16),
}


@dataclass(frozen=True, kw_only=True)
class Design:
    size: int = 512
    frames: int = 60
    seed: int = 0
    maps: bool = True
    """Whether depth, masks, normals and flow are written."""

    def __post_init__(self) -> None:
        require(self.size % 2 == 0 and 16 <= self.size <= 4096, "The size must be even, and from 16 to 4096.")
        require(2 <= self.frames <= 10_000, "A clip has from 2 to 10,000 frames.")


def passes(visible: Bool[np.ndarray, "T N"]) -> bool:
    """The paper's rule: at least five points are visible on the first frame, and are seen again."""
    return bool((visible[0] & visible[1:].any(0)).sum() >= FEWEST_VISIBLE)


def draw(
    design: Design, motion: str, index: int, pool: Sequence[Target]
) -> tuple[
    Stage, labels.Points, Float[np.ndarray, "T N 2"], Bool[np.ndarray, "T N"], Float[np.ndarray, "T N"]
]:
    """Clips with one index and motion share a room, and mostly a camera path, whatever their texture."""
    stock, times = Stock("benchmark", design.seed), np.arange(float(design.frames))
    for attempt in range(ATTEMPTS):
        choice, rng = (stock.rng(what, MOTIONS.index(motion), index, attempt) for what in ("choice", "clip"))
        chosen = choice.choice(len(pool), TARGETS, replace=len(pool) < TARGETS)
        targets = arranged(rng, [pool[int(number)].load() for number in chosen])
        cameras = film(rng, motion, np.stack([each.middle for each in targets]), times, (design.size,) * 2)
        if any(target.obstructs(cameras) for target in targets):
            continue
        stage = Stage(in_room(stock, index % SCENES, targets, cameras))
        frames = np.zeros(RAYS, int)
        if motion == "complex":
            frames = np.append(frames, rng.choice(rng.integers(design.frames, size=8), RAYS))
        points = labels.pick(stage, rng, frames)
        candidates = np.flatnonzero(points.thing < (TARGETS if motion == "complex" else 1))
        if len(candidates) >= POINTS:
            points = points.take(rng.choice(candidates, POINTS, replace=False))
            xy, visible, depth = labels.follow(stage, points)
            if passes(visible):
                return stage, points, xy, visible, depth
    raise InputError(
        f"None of {ATTEMPTS} draws showed enough of objects such as {pool[0].name}: are they thin?"
    )


def write_clip(folder: Path, design: Design, motion: str, index: int, pool: Sequence[Target]) -> None:
    """The labels come last, so a folder that has them is whole."""
    for leftover in folder.glob(".unfinished-*"):
        leftover.unlink()
    stage, points, xy, visible, depth = draw(design, motion, index, pool)
    with stage:
        write_video(folder / "video.mp4", map(stage.picture, range(design.frames)))
        if design.maps:
            _write_maps(folder, stage)
    cameras = stage.scene.cameras
    poses = {"positions": cameras.positions, "rotations": cameras.rotations}
    npz.save(folder / "cameras.npz", {"intrinsics": cameras.intrinsics, **poses}, [])
    tracks = {
        "points": ((xy + 0.5) / design.size).clip(-100, 100).astype(np.float32),
        "occluded": ~visible,
        "labelled": np.ones_like(visible),
        "depth": depth.astype(np.float32),
    }
    tracks = {name: array.swapaxes(0, 1) for name, array in tracks.items()}
    npz.save(folder / LABELS_NAME, {**tracks, "object": (points.thing + 1).astype(np.uint8)}, [])


def _write_maps(folder: Path, stage: Stage) -> None:
    cameras = stage.scene.cameras
    dense, shape = labels.Dense(cameras), (len(cameras.positions), *cameras.size)
    with contextlib.ExitStack() as stack:
        write = {}
        for name, (channels, dtype) in MAPS.items():
            path = stack.enter_context(written_whole(folder / f"{name}.npz"))
            archive = stack.enter_context(ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1))
            write[name] = stack.enter_context(npz.row_writer(archive, name, shape + channels, dtype))
        for frame in range(shape[0]):
            depth, things = stage.surfaces(frame)
            write["depth"](np.rint(1000 * depth))
            write["masks"](things)
            write["normals"](np.rint(127 * dense.normals(depth)))
            write["flow"](
                np.rint(16 * dense.flow(frame, depth)) / 16
            )  # Rounded, it takes a third of the space.
