"""Tracks from the geometry of a Kubric MOVi scene, by the rules of TAP-Vid-Kubric."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial.transform import Rotation

from jaxtrack.ops.coordinates import is_in_bounds

Scene = Mapping[str, Any]
"""A decoded MOVi example."""
Pixels = Int[np.ndarray, "N 3"]
"""Frame, row and column."""

LATTICE_STRIDE = 4
MAX_SAMPLED_FRACTION = 0.1
"""The maximum fraction of a segment's candidate pixels that is sampled."""
ROUGHNESS_THRESHOLD = 0.05
"""If neighboring normals differ by more, the surface is too rough for the back-face test."""
UINT16_MAX = 65535


def sample_pixels(scene: Scene, count: int, rng: np.random.Generator) -> Pixels:
    """Sample at most `count` pixels of a space-time lattice, strongly favoring small objects."""
    segments = scene["segmentations"][..., 0]
    grid_lines = [
        np.arange(rng.integers(min(LATTICE_STRIDE, side)), side, LATTICE_STRIDE) for side in segments.shape
    ]
    pixels = np.stack(np.meshgrid(*grid_lines, indexing="ij"), -1).reshape(-1, 3)
    pixel_segments = segments[tuple(pixels.T)]
    sampled = [
        rng.choice(pixels[pixel_segments == segment], quota, replace=False)
        for segment, quota in enumerate(allocate_quotas(np.bincount(pixel_segments), count).tolist())
    ]
    return rng.permutation(np.concatenate(sampled))


def allocate_quotas(
    candidate_counts: Int[np.ndarray, " K"], count: int, max_fraction: float = MAX_SAMPLED_FRACTION
) -> Int[np.ndarray, " K"]:
    """Divide `count` equally among segments, smallest first, passing each one's surplus to the rest."""
    quotas = np.zeros(len(candidate_counts), int)
    for rank, segment in enumerate(np.argsort(candidate_counts, kind="stable")):
        equal_quota = (count - quotas.sum()) / (len(candidate_counts) - rank)
        quotas[segment] = min(
            round(equal_quota), round(np.float32(max_fraction) * np.float32(candidate_counts[segment]))
        )
    return quotas


def compute_tracks(
    scene: Scene, pixels: Pixels
) -> tuple[Float[np.ndarray, "T N 2"], Bool[np.ndarray, "T N"]]:
    """Return `(xy, visible)` of the surface points at `pixels`. `xy` is NaN behind the camera."""
    segments = scene["segmentations"][..., 0]
    size, segment = segments.shape[1:], segments[tuple(pixels.T)].astype(int)
    camera = scene["camera"]
    rotations = _quaternions_to_matrices(camera["quaternions"])
    focal = size[1] * camera["focal_length"] / camera["sensor_width"]
    center = (np.array(size[::-1]) - 1) / 2

    frame_index, normalized_xy = pixels[:, 0], (pixels[:, :0:-1] - center) / focal
    ray = np.einsum(
        "nij,nj->ni",
        rotations[frame_index],
        np.column_stack([normalized_xy * (1, -1), -np.ones(len(pixels))]),
    )
    ray /= np.linalg.norm(ray, axis=-1, keepdims=True)
    world_points = camera["positions"][frame_index] + ray * _decode_depth(scene, *pixels.T)[:, None]
    world_points, is_on_object = np.repeat(world_points[None], len(segments), 0), segment > 0
    world_points[:, is_on_object] = _compute_object_points(
        scene, pixels[is_on_object], segment[is_on_object] - 1
    )

    view_vectors = world_points - camera["positions"][:, None]
    camera_points = np.einsum("tij,tni->tnj", rotations, view_vectors)
    in_front = camera_points[..., 2] < 0
    xy = (
        center
        + focal * camera_points[..., :2] * (1, -1) / np.where(in_front, -camera_points[..., 2], 1)[..., None]
    )

    # Test all four neighboring pixels, so that a point on a silhouette is not marked occluded.
    corners = np.floor(xy) + np.array([[0, 0], [1, 0], [0, 1], [1, 1]])[:, None, None]
    column, row = np.moveaxis(corners.clip(0, 2 * center).astype(int), -1, 0)
    neighbor_indices = np.arange(len(segments))[:, None], row, column
    visible = in_front & is_in_bounds(xy, size) & (segments[neighbor_indices] == segment).any(0)
    visible &= _decode_depth(scene, *neighbor_indices).max(0) >= 0.99 * np.linalg.norm(view_vectors, axis=-1)
    visible[:, is_on_object] &= ~_is_back_facing(
        scene, pixels[is_on_object], segment[is_on_object] - 1, view_vectors[:, is_on_object]
    )
    return np.where(in_front[..., None], xy, np.nan).astype(np.float32), visible


def _compute_object_points(
    scene: Scene, pixels: Pixels, instance: Int[np.ndarray, " N"]
) -> Float[np.ndarray, "T N 3"]:
    """Return world positions from bounding boxes, whose corner i has the signs of i's bits, x highest."""
    box_coordinates = scene["object_coordinates"][tuple(pixels.T)] / UINT16_MAX - 0.5
    boxes = scene["instances"]["bboxes_3d"].astype(float)
    box_centers, edges = boxes.mean(2), boxes[:, :, [4, 2, 1]] - boxes[:, :, :1]
    return box_centers[instance].swapaxes(0, 1) + np.einsum("na,ntai->tni", box_coordinates, edges[instance])


def _is_back_facing(
    scene: Scene, pixels: Pixels, instance: Int[np.ndarray, " N"], view_vectors: Float[np.ndarray, "T N 3"]
) -> Bool[np.ndarray, "T N"]:
    frame_index, row, column = pixels.T
    height, width = scene["normal"].shape[1:3]

    def read_normal(row: np.ndarray, column: np.ndarray) -> Float[np.ndarray, "N 3"]:
        normal = 2 * (scene["normal"][frame_index, row % height, column % width] / UINT16_MAX) - 1
        return normal * ((row == row % height) & (column == column % width))[:, None]

    normal, points = read_normal(row, column), np.arange(len(pixels))
    diagonal = np.stack([read_normal(row + down, column + right) for down in (-1, 1) for right in (-1, 1)])
    is_rough = (np.linalg.norm(diagonal - normal, axis=-1) > ROUGHNESS_THRESHOLD).sum(0) >= 3
    rotations = _quaternions_to_matrices(scene["instances"]["quaternions"])[instance]
    local_normal = np.einsum("nij,ni->nj", rotations[points, frame_index], normal)
    faces_away = np.einsum("ntij,nj,tni->tn", rotations, local_normal, view_vectors) > 0
    return faces_away & ~is_rough & ~faces_away[frame_index, points]


def _decode_depth(
    scene: Scene, frame_index: np.ndarray, row: np.ndarray, column: np.ndarray
) -> Float[np.ndarray, "..."]:
    """Return the distance along the ray."""
    low, high = scene["metadata"]["depth_range"]
    return low + scene["depth"][frame_index, row, column, 0] / UINT16_MAX * (high - low)


def _quaternions_to_matrices(quaternions: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, "*batch 3 3"]:
    rotations = Rotation.from_quat(quaternions.reshape(-1, 4)[:, [1, 2, 3, 0]])
    return rotations.as_matrix().reshape(*quaternions.shape[:-1], 3, 3)
