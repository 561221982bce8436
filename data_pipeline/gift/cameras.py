"""Pinhole camera trajectories, and the GIFT paper's camera motion strategies."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from jaxtrack.ops.coordinates import Size

FIELD_OF_VIEW = math.radians(50)
"""Vertical."""
SCHEDULE_PERIOD = 60
"""The duration in frames of one shuffled sequence of strategies."""
MIN_DISTANCE, MAX_DISTANCE = 1.4, 3.0


class CameraTrajectory(NamedTuple):
    """One pose per frame. The camera's x axis points right, y down, and z forward."""

    size: Size
    positions: Float[np.ndarray, "T 3"]
    rotations: Float[np.ndarray, "T 3 3"]
    """From camera to world coordinates."""

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        height, width = self.size
        focal = height / 2 / math.tan(FIELD_OF_VIEW / 2)
        return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])

    def project(
        self, points: Float[np.ndarray, "T N 3"]
    ) -> tuple[Float[np.ndarray, "T N 2"], Float[np.ndarray, "T N"]]:
        """Return the pixel coordinates and depths of the world `points`."""
        projected = (points - self.positions[:, None]) @ self.rotations @ self.intrinsics.T
        return projected[..., :2] / np.maximum(projected[..., 2:], 1e-6), projected[..., 2]

    def compute_rays(self, frame_index: int, xy: Float[np.ndarray, "N 2"]) -> Float[np.ndarray, "N 3"]:
        """Return the world-space vectors from the camera to the pixels `xy` at depth 1."""
        to_world = self.rotations[frame_index] @ np.linalg.inv(self.intrinsics)
        return np.column_stack([xy, np.ones(len(xy))]) @ to_world.T


def create_look_at_trajectory(
    size: Size,
    focus: Float[np.ndarray, "T 3"],
    azimuth: Float[np.ndarray, " T"],
    elevation: Float[np.ndarray, " T"],
    distance: Float[np.ndarray, " T"],
) -> CameraTrajectory:
    """Return upright cameras that face `focus`, from the given spherical coordinates."""
    angles = np.stack([azimuth, -np.pi / 2 - elevation], -1)
    rotations = Rotation.from_euler("ZX", angles).as_matrix()
    return CameraTrajectory(size, focus - distance[:, None] * rotations[..., 2], rotations)


class Viewpoint(NamedTuple):
    target_index: int
    azimuth: float
    elevation: float
    distance: float


def _rotate_around_target(rng: Generator, viewpoint: Viewpoint, target_count: int) -> Viewpoint:
    angle = rng.choice([-1, 1]) * rng.uniform(0.35, 0.75)
    return viewpoint._replace(azimuth=viewpoint.azimuth + angle, elevation=rng.uniform(0.3, 0.65))


def _zoom_in(rng: Generator, viewpoint: Viewpoint, target_count: int) -> Viewpoint:
    return viewpoint._replace(distance=max(MIN_DISTANCE, viewpoint.distance / rng.uniform(1.25, 1.6)))


def _zoom_out(rng: Generator, viewpoint: Viewpoint, target_count: int) -> Viewpoint:
    return viewpoint._replace(distance=min(MAX_DISTANCE, viewpoint.distance * rng.uniform(1.25, 1.6)))


def _scan_to_other_target(rng: Generator, viewpoint: Viewpoint, target_count: int) -> Viewpoint:
    return viewpoint._replace(
        target_index=(viewpoint.target_index + int(rng.integers(1, target_count))) % target_count
    )


Strategy = Callable[[Generator, Viewpoint, int], Viewpoint]


def sample_strategies(rng: Generator, motion: str) -> list[Strategy]:
    """Return the shuffled strategies of one period. Only complex `motion` changes the target."""
    zooms: list[Strategy] = [_zoom_in, _zoom_out]
    strategies: list[Strategy] = [_rotate_around_target, zooms[rng.integers(2)]]
    if motion == "complex":
        strategies = [_rotate_around_target, *zooms, _scan_to_other_target, _scan_to_other_target]
    return [strategies[index] for index in rng.permutation(len(strategies))]


def sample_camera_trajectory(
    rng: Generator, motion: str, targets: Float[np.ndarray, "K 3"], times: Float[np.ndarray, " T"], size: Size
) -> CameraTrajectory:
    """Sample poses at `times`, in frames, that start on `targets[0]`. Half of the trajectories shake."""
    viewpoints = [Viewpoint(0, *rng.uniform((0, 0.3, 1.8), (2 * np.pi, 0.65, 2.5)))]
    key_times = [0.0]
    shake_amplitude = rng.choice([0, 1]) * rng.uniform(0.002, 0.008) * (2 if motion == "complex" else 1)
    frequencies, phases = 2 * np.pi / rng.uniform(5, 25, (3, 3)), rng.uniform(0, 2 * np.pi, (3, 3))
    while key_times[-1] <= times[-1]:
        strategies = sample_strategies(rng, motion)
        for strategy, fraction in zip(strategies, rng.dirichlet([20] * len(strategies)), strict=True):
            viewpoints.append(strategy(rng, viewpoints[-1], len(targets)))
            key_times.append(key_times[-1] + SCHEDULE_PERIOD * fraction)
    key_values = [[*targets[target_index], *spherical] for target_index, *spherical in viewpoints]
    path = PchipInterpolator(key_times, key_values)(times)
    trajectory = create_look_at_trajectory(size, path[:, :3], *path[:, 3:].T)
    shake_rotation = Rotation.from_rotvec(
        shake_amplitude * np.sin(times[:, None, None] * frequencies + phases).sum(1)
    )
    return trajectory._replace(rotations=trajectory.rotations @ shake_rotation.as_matrix())
