"""Training clips of rooms with moving furniture, from random streams that the benchmark does not use."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float, UInt8
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_pipeline.gift import labels
from data_pipeline.gift.cameras import sample_camera_trajectory
from data_pipeline.gift.furniture import AssetGenerator
from data_pipeline.gift.meshes import normalize_asset
from data_pipeline.gift.renderer import NEAR_PLANE, MujocoRenderer
from data_pipeline.gift.scenes import Scene, SceneObject, arrange_in_ring, build_scene
from data_pipeline.gift.workers import map_in_processes
from data_pipeline.validation import check_positive_interval
from jaxtrack.config import check_range
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.ops.coordinates import Size, is_in_bounds
from jaxtrack.training.batch import Clip

CANDIDATES_PER_POINT = 4
"""The number of surface points sampled for each one that is kept."""


@dataclass(frozen=True, kw_only=True)
class Rooms:
    """The `rooms` data source. A clip depends only on these fields and `(seed, step, index)`."""

    frames: int = 24
    size: Size = (256, 320)
    points: int = 256
    objects: int = 16
    """The number of moving objects. Those that would collide with the camera are omitted."""
    speed: tuple[float, float] = (0.4, 1.6)
    """The range of a clip's speed, where 1 is the benchmark's."""
    late_queries: float = 0.25
    """The fraction of points queried on a random frame of the first half instead of frame 0."""
    plainest: float = 0.08
    """The minimum contrast factor of a furniture texture. The maximum is 1.4."""
    encoded: float = 0.0
    """The fraction of clips encoded with H.264, which removes faint texture as it does in real files."""

    def __post_init__(self) -> None:
        for name in ("frames", "points"):
            check_range(f"data.{name}", getattr(self, name), above=0)
        check_range("data.size", self.size, 16, 4096)
        check_range("data.objects", self.objects, 0, 200)
        check_positive_interval("data.speed", self.speed)
        check_range("data.speed", self.speed, maximum=100)
        check_range("data.plainest", self.plainest, maximum=1.4, above=0)

    def generate_clips(self, seed: int, step: int, indices: Iterable[int]) -> Iterator[Clip]:
        return map_in_processes(self.render_clip, ((seed, step, index) for index in indices))

    def batches(self, seed: int, first_step: int, indices: Sequence[int]) -> Iterator[Clip]:
        """Yield the clips at `indices` of the global batch, for each step from `first_step` on."""
        jobs = ((seed, step, index) for step in itertools.count(first_step) for index in indices)
        clips = map_in_processes(self.render_clip, jobs)
        while True:
            batch = itertools.islice(clips, len(indices))
            yield jax.tree.map(lambda *arrays: np.stack(arrays), *batch)

    def render_clip(self, seed: int, step: int, index: int) -> Clip:
        """Render one clip in this process. `generate_clips` and `batches` use worker processes."""
        assets = AssetGenerator("training", seed)
        rng, candidate_count = assets.create_rng("clip", step, index), CANDIDATES_PER_POINT * self.points
        with MujocoRenderer(self._sample_scene(assets, rng)) as renderer:
            late_frames = rng.integers((self.frames + 1) // 2, size=candidate_count)
            query_frames = np.where(rng.random(candidate_count) < self.late_queries, late_frames, 0)
            points = labels.sample_surface_points(renderer, rng, query_frames)
            area = np.bincount(points.object_index)[points.object_index]
            weights = (area + 0.01 * candidate_count) ** -0.75  # Favor small objects.
            points = points.take(rng.choice(len(weights), self.points, False, weights / weights.sum()))
            xy, visible, depth = labels.compute_tracks(renderer, points)
            frames = np.stack([renderer.render_frame(frame_index) for frame_index in range(self.frames)])
        if rng.random() < self.encoded:
            frames = _encode_and_decode(frames)
        visible[points.frame_index, np.arange(self.points)] = True
        labeled = (depth > NEAR_PLANE) & is_in_bounds(xy, self.size, margin=float(max(self.size)))
        return Clip(
            frames, xy.astype(np.float32), visible, labeled | visible, points.frame_index.astype(np.int32)
        )

    def _sample_scene(self, assets: AssetGenerator, rng: Generator) -> Scene:
        times = rng.uniform(0, 40) + np.exp(rng.uniform(*np.log(self.speed))) * np.arange(self.frames)
        static_objects = arrange_in_ring(rng, [assets.sample_furniture(rng, self.plainest) for _ in range(3)])
        motion = "complex" if rng.random() < 0.3 else "normal"
        centers = np.stack([scene_object.center for scene_object in static_objects])
        trajectory = sample_camera_trajectory(rng, motion, centers, times, self.size)
        middle_index = self.frames // 2
        pixels = rng.uniform(0, self.size[::-1], (self.objects, 2))
        depths = rng.uniform(1.0, 3.2, (self.objects, 1))
        rays = trajectory.compute_rays(middle_index, pixels)
        positions = trajectory.positions[middle_index] + depths * rays
        moving_objects = [
            self._sample_moving_object(assets, rng, position, times - times[middle_index])
            for position in positions
        ]
        objects = [
            scene_object
            for scene_object in static_objects + moving_objects
            if not scene_object.obstructs_camera(trajectory)
        ]
        return build_scene(assets, int(rng.integers(2**62)), objects, trajectory)

    def _sample_moving_object(
        self,
        assets: AssetGenerator,
        rng: Generator,
        position: Float[np.ndarray, "3"],
        times: Float[np.ndarray, " T"],
    ) -> SceneObject:
        """Sample a rotating object that oscillates around `position` and bounces off the floor."""
        side = float(np.exp(rng.uniform(np.log(0.2), np.log(0.8))))
        frequencies, phases = 2 * np.pi / rng.uniform(40, 160, 3), rng.uniform(0, 2 * np.pi, 3)
        oscillation = np.sin(times[:, None] * frequencies + phases) - np.sin(phases)
        path = position + rng.uniform(0.1, 0.7, 3) * oscillation
        path[:, 2] = side / 2 + np.abs(path[:, 2] - side / 2)
        spin = Rotation.from_rotvec(times[:, None] * rng.normal(0, 0.035, 3))
        rotations = spin * Rotation.from_quat(rng.normal(size=4))
        return SceneObject(
            normalize_asset(assets.sample_furniture(rng, self.plainest), side, on_ground=False),
            path,
            rotations.as_matrix(),
        )


def _encode_and_decode(frames: UInt8[np.ndarray, "T H W 3"]) -> UInt8[np.ndarray, "T H W 3"]:
    with tempfile.TemporaryDirectory() as directory:
        write_video(path := f"{directory}/clip.mp4", frames)
        return np.stack(list(open_video(path).frames()))[:, : frames.shape[1], : frames.shape[2]]
