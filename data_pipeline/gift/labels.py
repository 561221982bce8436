"""Tracks from a scene's geometry, and dense maps from its rendered depth."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int
from numpy.random import Generator

from data_pipeline.gift.cameras import CameraTrajectory
from data_pipeline.gift.renderer import NEAR_PLANE, MujocoRenderer
from jaxtrack.ops.coordinates import is_in_bounds, make_pixel_grid

OCCLUSION_TOLERANCE = 1e-4
"""A surface occludes a point only if it is closer by more than this fraction of the point's distance."""


class SurfacePoints(NamedTuple):
    frame_index: Int[np.ndarray, " N"]
    """The frame on which each point was sampled."""
    object_index: Int[np.ndarray, " N"]
    local_position: Float[np.ndarray, "N 3"]
    """In the coordinates of the point's object."""

    def take(self, index: np.ndarray) -> "SurfacePoints":
        return SurfacePoints(*(array[index] for array in self))


def sample_surface_points(
    renderer: MujocoRenderer, rng: Generator, frame_indices: Int[np.ndarray, " N"]
) -> SurfacePoints:
    """Cast a ray through a random pixel for each of `frame_indices`. Return the hits, sorted by frame."""
    trajectory, points_by_frame = renderer.scene.trajectory, []
    unique_frames, counts = np.unique(frame_indices, return_counts=True)
    for frame_index, count in zip(unique_frames.tolist(), counts.tolist(), strict=True):
        pixels = rng.uniform(0, np.subtract(trajectory.size[::-1], 1), (count, 2))
        rays = trajectory.compute_rays(frame_index, pixels)
        object_indices, depths = renderer.cast_rays(frame_index, rays)
        positions, rotations = (array[frame_index] for array in renderer.get_poses(object_indices))
        depths = np.where(object_indices < 0, 0, depths)
        offsets = trajectory.positions[frame_index] + depths[:, None] * rays - positions
        local_positions = np.einsum("nij,ni->nj", rotations, offsets)
        points_by_frame.append(SurfacePoints(np.full(count, frame_index), object_indices, local_positions))
    points = SurfacePoints(*map(np.concatenate, zip(*points_by_frame, strict=True)))
    return points.take(points.object_index >= 0)


def compute_tracks(
    renderer: MujocoRenderer, points: SurfacePoints
) -> tuple[Float[np.ndarray, "T N 2"], Bool[np.ndarray, "T N"], Float[np.ndarray, "T N"]]:
    """Return `(xy, visible, depth)`. A point is visible if the ray to it hits no closer surface."""
    trajectory, (positions, rotations) = renderer.scene.trajectory, renderer.get_poses(points.object_index)
    world_points = positions + np.einsum("tnij,nj->tni", rotations, points.local_position)
    xy, depth = trajectory.project(world_points)
    visible = is_in_bounds(xy, trajectory.size) & (depth > NEAR_PLANE)
    for frame_index, in_view in enumerate(visible.copy()):
        rays = world_points[frame_index, in_view] - trajectory.positions[frame_index]
        _, hit_distances = renderer.cast_rays(frame_index, rays)
        visible[frame_index, in_view] = hit_distances > 1 - OCCLUSION_TOLERANCE
    return xy, visible, depth


class DenseMaps:
    """Flow and normal maps of a static scene under a moving camera."""

    def __init__(self, trajectory: CameraTrajectory) -> None:
        self._trajectory = trajectory
        self._x, self._y = cv2.split(make_pixel_grid(trajectory.size))

    def compute_flow(
        self, frame_index: int, depth: Float32[np.ndarray, "H W"]
    ) -> Float32[np.ndarray, "H W 2"]:
        """Return the flow to the next frame, or zeros for the last frame."""
        _, positions, rotations = trajectory = self._trajectory
        next_index = min(frame_index + 1, len(positions) - 1)
        to_pixels = trajectory.intrinsics @ rotations[next_index].T
        homography = to_pixels @ rotations[frame_index] @ np.linalg.inv(trajectory.intrinsics)
        shift = to_pixels @ (positions[frame_index] - positions[next_index])
        matrix = np.column_stack([homography[:, :2], shift, homography[:, 2]])
        projected: Any = cv2.split(cv2.transform(cv2.merge([self._x, self._y, 1 / depth]), matrix))
        x, y, z = projected
        return cv2.merge([x / z - self._x, y / z - self._y]) * np.float32(next_index > frame_index)

    def compute_normals(self, depth: Float32[np.ndarray, "H W"]) -> Float32[np.ndarray, "H W 3"]:
        """Return face normals in camera coordinates. On a plane, 1 / depth is linear in the pixel."""
        (focal, _, center_x), (_, _, center_y), _ = self._trajectory.intrinsics.tolist()
        inverse_depth = 1 / depth
        gradient_x = _compute_one_sided_derivative(inverse_depth, 1)
        gradient_y = _compute_one_sided_derivative(inverse_depth, 0)
        x, y = focal * gradient_x, focal * gradient_y
        z = inverse_depth - (self._x - center_x) * gradient_x - (self._y - center_y) * gradient_y
        scale = -1 / np.sqrt(x * x + y * y + z * z)
        return cv2.merge([x * scale, y * scale, z * scale])


def _compute_one_sided_derivative(
    values: Float32[np.ndarray, "H W"], axis: int
) -> Float32[np.ndarray, "H W"]:
    """Differentiate along `axis` toward the side with less curvature, to avoid crossing depth edges."""
    padding = [(2, 2) if other_axis == axis else (0, 0) for other_axis in range(2)]
    differences = np.diff(np.pad(values, padding, constant_values=1e6), axis=axis).swapaxes(0, axis)
    curvature = np.abs(np.diff(differences, axis=0))
    return np.where(curvature[:-2] < curvature[2:], differences[1:-2], differences[2:-1]).swapaxes(0, axis)
