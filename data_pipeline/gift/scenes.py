"""Furnished rooms, and the placement of objects in them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from data_pipeline.gift.cameras import CameraTrajectory
from data_pipeline.gift.furniture import AssetGenerator
from data_pipeline.gift.meshes import Asset, Mesh, Vector, build_box, compute_bounds, normalize_asset

CEILING_HEIGHT = 4.2
CAMERA_CLEARANCE = 0.3
"""The minimum distance from the camera to an object's bounding box."""


class SceneObject(NamedTuple):
    """An asset with one pose per frame, or a single pose if it is static."""

    asset: Asset
    positions: Float[np.ndarray, "#T 3"]
    rotations: Float[np.ndarray, "#T 3 3"]

    @property
    def center(self) -> Float[np.ndarray, "3"]:
        return self.positions[0] + self.rotations[0] @ compute_bounds(self.asset).mean(0)

    def obstructs_camera(self, trajectory: CameraTrajectory) -> bool:
        local = (trajectory.positions - self.positions)[:, None] @ self.rotations
        low, high = compute_bounds(self.asset)
        return bool(((local > low - CAMERA_CLEARANCE) & (local < high + CAMERA_CLEARANCE)).all(-1).any())


class Light(NamedTuple):
    direction: Vector
    color: Vector
    position: Vector | None = None
    """The position of a spotlight, which casts shadows. None for a directional light."""


class Scene(NamedTuple):
    objects: list[SceneObject]
    lights: list[Light]
    trajectory: CameraTrajectory


def create_static_object(asset: Asset, x: float = 0.0, y: float = 0.0, yaw: float = 0.0) -> SceneObject:
    return SceneObject(asset, np.array([[x, y, 0.0]]), Rotation.from_rotvec([[0, 0, yaw]]).as_matrix())


def arrange_in_ring(rng: Generator, assets: Sequence[Asset]) -> list[SceneObject]:
    """Position `assets` on a circle around the room's center."""
    angles = 2 * np.pi * (rng.random() + np.arange(len(assets)) / len(assets))
    positions = rng.uniform(1.0, 1.2, (len(assets), 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)
    return [
        create_static_object(normalize_asset(asset, rng.uniform(1.0, 1.3)), x, y, rng.uniform(0, 2 * np.pi))
        for asset, (x, y) in zip(assets, positions, strict=True)
    ]


def build_scene(
    assets: AssetGenerator, room_index: int, objects: list[SceneObject], trajectory: CameraTrajectory
) -> Scene:
    """Return a scene of `objects`, then the room, then its furnishings that do not obstruct the camera."""
    shell, furnishings, lights = _build_room(assets, room_index)
    furnishings = [furnishing for furnishing in furnishings if not furnishing.obstructs_camera(trajectory)]
    return Scene([*objects, shell, *furnishings], lights, trajectory)


@functools.lru_cache(2)
def _build_room(assets: AssetGenerator, index: int) -> tuple[SceneObject, list[SceneObject], list[Light]]:
    rng = assets.create_rng("room", index)
    half_width = rng.uniform(4.4, 5.0)
    full_width = 2 * half_width + 0.2

    def build_wall_box(
        wall_index: int, width: float, thickness: float, height: float, offset: float, z: float
    ) -> Mesh:
        axes = [wall_index % 2, 1 - wall_index % 2, 2]
        return build_box(
            np.array([width, thickness, height])[axes],
            np.array([offset, half_width * (-1) ** (wall_index // 2), z])[axes],
        )

    walls = [build_wall_box(wall_index, full_width, 0.1, CEILING_HEIGHT, 0.0, 0.0) for wall_index in range(4)]
    wall_panels = [
        build_wall_box(
            wall_index, rng.uniform(0.6, 1.6), 0.16, rng.uniform(0.6, 1.3), offset, rng.uniform(0.7, 1.3)
        )
        for wall_index in range(4)
        for offset in rng.uniform(-0.5, 0.5, 3) + (-2.6, 0, 2.6)
    ]
    floor = build_box((full_width, full_width, 0.1), (0, 0, -0.11))
    ceiling = build_box((full_width, full_width, 0.1), (0, 0, CEILING_HEIGHT))
    parts = [
        assets.apply_texture(rng, [floor], rng.uniform(0.15, 0.7)),
        assets.apply_texture(rng, [*walls, ceiling], rng.uniform(0.03, 0.3)),
        assets.apply_texture(rng, wall_panels, 1.0),
    ]
    rug = build_box((*rng.uniform(2, 4, 2), 0.05), (*rng.uniform(-1, 1, 2), -0.05))
    parts.append(assets.apply_texture(rng, [rug], rng.uniform(0.2, 0.9)))
    shell = tuple(part._replace(mesh=part.mesh.cull_back_faces((0, 0, 1))) for part in parts)
    furnishings: list[SceneObject] = []
    for yaw in np.arange(8) // 2 * np.pi / 2:  # Two items against each wall.
        offset = (-1) ** len(furnishings) * rng.uniform(1.0, 2.8)
        x, y, _ = Rotation.from_rotvec([0, 0, yaw]).apply([offset, half_width - 0.8, 0])
        furniture = normalize_asset(assets.sample_furniture(rng), rng.uniform(1.1, 1.6))
        furnishings.append(create_static_object(furniture, x, y, yaw))
    for angle in 2 * np.pi * (np.arange(5) + rng.uniform(0, 0.6, 5)) / 5:  # Small ornaments.
        ornament = normalize_asset(assets.sample_furniture(rng), rng.uniform(0.3, 0.6))
        radius = rng.uniform(2.2, 3.0)
        furnishings.append(
            create_static_object(ornament, radius * np.cos(angle), radius * np.sin(angle), 7 * angle)
        )

    tint = 1 + rng.uniform(-0.06, 0.12) * np.array([1, 0, -1])
    lamp_xy, azimuth = rng.uniform(-2, 2, 2), rng.uniform(0, 7)
    lights = [
        Light((*-lamp_xy, -CEILING_HEIGHT), rng.uniform(0.45, 0.65) * tint, (*lamp_xy, CEILING_HEIGHT - 0.1))
    ]
    for angle, strength in zip(azimuth + np.array([0, 2.2, 4.0]), (0.45, 0.3, 0.2), strict=True):
        lights.append(Light((np.cos(angle), np.sin(angle), -0.25), strength / tint))
    return create_static_object(shell), furnishings, lights
