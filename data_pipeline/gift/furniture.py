"""Generated assets: ten types of furniture, with textures from low to high contrast."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from data_pipeline.gift.meshes import (
    Asset,
    Mesh,
    TexturedMesh,
    build_box,
    build_lathe,
    build_rounded_box,
    concatenate_meshes,
)
from data_pipeline.texture_generation import RgbImage, generate_texture

TEXTURE_COUNT = 64
MeshGroups = tuple[list[Mesh], list[Mesh]]
"""The meshes with the primary texture, and those with the secondary texture."""


@dataclass(frozen=True)
class AssetGenerator:
    """The source of all randomness. The two values of `purpose` share no texture, object or room."""

    purpose: Literal["benchmark", "training"]
    seed: int

    def create_rng(self, stream: str, *indices: int) -> Generator:
        """Return the independent generator of `stream` at `indices`. The name `stream` is in the seed."""
        return np.random.default_rng(
            list(repr((self.purpose, int(self.seed), stream, *map(int, indices))).encode())
        )

    def apply_texture(self, rng: Generator, meshes: list[Mesh], contrast: float) -> TexturedMesh:
        """Give `meshes` a random texture, with a random mean color and its contrast scaled by `contrast`."""
        texture = _get_texture(self, int(rng.integers(TEXTURE_COUNT)))
        color = (rng.uniform(85, 175) + rng.normal(0, 20, 3)).clip(50, 200)
        lookup_table = color + contrast * (np.arange(256)[:, None, None] - np.array(cv2.mean(texture)[:3]))
        mesh = concatenate_meshes(meshes)
        uv = mesh.uv / rng.uniform(1.2, 2.4) + rng.random(2)
        return TexturedMesh(
            mesh._replace(uv=uv), cv2.LUT(texture, lookup_table.clip(0, 255).round().astype(np.uint8))
        )

    def sample_furniture(self, rng: Generator, min_contrast: float = 0.03) -> Asset:
        contrast = float(np.exp(rng.uniform(np.log(min_contrast), np.log(1.4))))
        mesh_groups = FURNITURE_BUILDERS[rng.integers(len(FURNITURE_BUILDERS))](rng)
        return tuple(self.apply_texture(rng, meshes, contrast) for meshes in mesh_groups if meshes)


@functools.lru_cache(2 * TEXTURE_COUNT)
def _get_texture(assets: AssetGenerator, index: int) -> RgbImage:
    return generate_texture(assets.create_rng("painting", index), index)


def _build_legs(rng: Generator, width: float, depth: float, height: float) -> list[Mesh]:
    side, is_round = rng.uniform(0.05, 0.09), rng.random() < 0.5
    positions = [(x * (width / 2 - side), y * (depth / 2 - side), 0) for x in (-1, 1) for y in (-1, 1)]
    if is_round:
        return [build_lathe((0.35 * side, 0.6 * side), (0, height), position) for position in positions]
    return [build_box((side, side, height), position) for position in positions]


def _build_table(rng: Generator) -> MeshGroups:
    width, depth, height, top_thickness = rng.uniform((0.9, 0.6, 0.4, 0.04), (1.5, 1.0, 0.75, 0.12))
    if rng.random() < 0.3:
        foot = build_lathe((0.3, 0.06, 0.05, 0.15), np.array([0, 0.15, 0.8, 1]) * height)
        return [build_lathe((width / 2,) * 2, (height, height + top_thickness))], [foot]
    return [build_box((width, depth, top_thickness), (0, 0, height))], _build_legs(rng, width, depth, height)


def _build_seat(rng: Generator, width: float) -> MeshGroups:
    depth, height, back_height = rng.uniform((0.42, 0.35, 0.4), (0.6, 0.48, 0.6))
    gap = rng.choice([0, 0.5]) * back_height
    frame = _build_legs(rng, width, depth, height)
    frame += [
        build_box((0.05, 0.04, back_height), (x * (width / 2 - 0.04), depth / 2 - 0.035, height))
        for x in (-1, 1)
    ]
    backrest = build_box((width, 0.05, back_height - gap), (0, depth / 2 - 0.07, height + gap + 0.05))
    return [build_box((width, depth, 0.06), (0, 0, height)), backrest], frame


def _build_chair(rng: Generator) -> MeshGroups:
    return _build_seat(rng, rng.uniform(0.45, 0.6))


def _build_bench(rng: Generator) -> MeshGroups:
    return _build_seat(rng, rng.uniform(1.1, 1.6))


def _build_sofa(rng: Generator) -> MeshGroups:
    seat_count = int(rng.integers(1, 4))
    seat_width, depth, back_height = rng.uniform((0.5, 0.7, 0.4), (0.65, 0.9, 0.6))
    width, seat_centers = seat_count * seat_width, (np.arange(seat_count) - (seat_count - 1) / 2) * seat_width
    body = [build_rounded_box((0.22, depth, 0.62), (x * (width / 2 + 0.09), 0, 0)) for x in (-1, 1)]
    body += [
        build_box((width, depth - 0.1, 0.26)),
        build_rounded_box((width + 0.1, 0.24, 0.3 + back_height), (0, depth / 2 - 0.1, 0)),
    ]
    return body, [build_rounded_box((seat_width, depth - 0.15, 0.2), (x, -0.08, 0.24)) for x in seat_centers]


def _build_cabinet(rng: Generator) -> MeshGroups:
    width, depth, height = rng.uniform((0.6, 0.4, 0.6), (1.3, 0.6, 1.3))
    column_count, row_count = rng.integers(1, 4, 2)
    door_size = width / column_count, height / row_count
    positions = [
        ((i + 0.5) * door_size[0] - width / 2, j * door_size[1] + 0.02)
        for i, j in np.ndindex(column_count, row_count)
    ]
    doors = [
        build_box((door_size[0] - 0.04, 0.03, door_size[1] - 0.04), (x, -depth / 2, z)) for x, z in positions
    ]
    return [build_box((width, depth, height))], doors


def _build_bed(rng: Generator) -> MeshGroups:
    width, length, headboard_height = rng.uniform((0.9, 1.8, 0.7), (1.6, 2.0, 1.1))
    pillow = build_rounded_box((0.6 * width, 0.4, 0.16), (0, length / 2 - 0.3, 0.48), 0.7)
    frame = [
        build_box((width, length, 0.28)),
        build_box((width + 0.04, 0.08, headboard_height), (0, length / 2, 0)),
    ]
    return [build_rounded_box((width, length - 0.05, 0.28), (0, 0, 0.24), 0.2), pillow], frame


def _build_bookshelf(rng: Generator) -> MeshGroups:
    width, depth, height = rng.uniform((0.7, 0.3, 0.9), (1.2, 0.4, 1.6))
    levels = np.linspace(0, height, rng.integers(3, 6))
    frame = [build_box((width, depth, 0.04), (0, 0, z)) for z in levels]
    frame += [build_box((0.04, depth + 0.02, height + 0.06), (x * width / 2, 0, 0)) for x in (-1, 1)]
    frame.append(build_box((width, 0.03, height), (0, depth / 2, 0.01)))
    books = [
        build_box(
            (rng.uniform(0.1, 0.4), 0.7 * depth, 0.65 * levels[1]), (rng.uniform(-0.2, 0.2) * width, 0, z)
        )
        for z in levels[:-1] + 0.04
    ]
    return frame, books


def _build_lamp(rng: Generator) -> MeshGroups:
    radius, stem, shade, taper = rng.uniform((0.25, 0.3, 0.3, 0.5), (0.4, 0.7, 0.5, 1))
    foot = build_lathe((0.2, 0.17, 0.04, 0.03), (0, 0.04, 0.1, stem))
    return [build_lathe((radius, taper * radius), (stem, stem + shade))], [foot]


def _build_vase(rng: Generator) -> MeshGroups:
    heights, (frequency, phase, amplitude) = np.linspace(0, 1, 12), rng.uniform((4, -1, 0.03), (8, 1, 0.12))
    radii = rng.uniform(0.2, 0.35) + amplitude * np.sin(frequency * heights + phase)
    return [build_lathe(radii, heights)], []


def _build_ottoman(rng: Generator) -> MeshGroups:
    width, depth, height = rng.uniform((0.6, 0.6, 0.3), (1.1, 0.9, 0.6))
    cushion = build_rounded_box((width, depth, height), (0, 0, 0.1), rng.uniform(0.2, 0.6))
    return [cushion], _build_legs(rng, 0.7 * width, 0.7 * depth, 0.2)


FURNITURE_BUILDERS: list[Callable[[Generator], MeshGroups]] = [
    *(_build_table, _build_chair, _build_bench, _build_sofa, _build_cabinet),
    *(_build_bed, _build_bookshelf, _build_lamp, _build_vase, _build_ottoman),
]
