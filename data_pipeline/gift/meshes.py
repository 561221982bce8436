"""Triangle meshes. Lengths are in meters, and z is up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipeline.texture_generation import RgbImage

Vector = Sequence[float | int] | np.ndarray
MAX_CELL_SIDE = 0.7
"""The maximum cell size when a flat surface is subdivided. Lighting is computed per vertex."""
LATHE_SEGMENT_COUNT = 20


class Mesh(NamedTuple):
    """Triangles share no vertices, so meshes can be concatenated without reindexing."""

    vertices: Float[np.ndarray, "F 3 3"]
    normals: Float[np.ndarray, "F 3 3"]
    uv: Float[np.ndarray, "F 3 2"]
    """Texture coordinates from the top left corner, in units of the texture's size. The texture repeats."""

    def transform(self, offset: Vector = (0, 0, 0), scale: float = 1.0) -> "Mesh":
        return self._replace(vertices=scale * self.vertices + np.asarray(offset))

    def make_two_sided(self) -> "Mesh":
        """Add each triangle's reverse. Only front faces are rendered, so an open mesh needs both."""
        return concatenate_meshes(
            [self, Mesh(self.vertices[:, ::-1], -self.normals[:, ::-1], self.uv[:, ::-1])]
        )

    def cull_back_faces(self, point: Vector) -> "Mesh":
        """Remove the triangles that face away from `point`."""
        is_front_facing = ((np.asarray(point) - self.vertices) * self.normals).sum((1, 2)) > 0
        return Mesh(*(array[is_front_facing] for array in self))


class TexturedMesh(NamedTuple):
    mesh: Mesh
    texture: RgbImage


Asset = tuple[TexturedMesh, ...]


def concatenate_meshes(meshes: Iterable[Mesh]) -> Mesh:
    return Mesh(*map(np.concatenate, zip(*meshes, strict=True)))


def compute_bounds(asset: Asset) -> Float[np.ndarray, "2 3"]:
    vertices = np.concatenate([part.mesh.vertices for part in asset])
    return np.stack([vertices.min((0, 1)), vertices.max((0, 1))])


def normalize_asset(asset: Asset, side: float, on_ground: bool = True) -> Asset:
    """Scale `asset` to the longest side `side`. Move its base (if `on_ground`) or center to the origin."""
    low, high = compute_bounds(asset)
    anchor, scale = (low + high) / 2, float(side / (high - low).max())
    if on_ground:
        anchor[2] = low[2]
    return tuple(part._replace(mesh=part.mesh.transform(-scale * anchor, scale)) for part in asset)


def build_box(size: Vector, base_center: Vector = (0, 0, 0)) -> Mesh:
    """Build an axis-aligned box."""
    half_size, faces = np.asarray(size) / 2, []
    for axis, sign in np.ndindex(3, 2):
        row_axis, column_axis = (axis + 1) % 3, (axis + 2) % 3
        if sign == 0:  # The face on the negative side needs the opposite winding.
            row_axis, column_axis = column_axis, row_axis
        grid_lines = [
            np.linspace(-half_size[i], half_size[i], 2 + int(2 * half_size[i] / MAX_CELL_SIDE))
            for i in (row_axis, column_axis)
        ]
        planar = np.stack(np.meshgrid(*grid_lines, indexing="ij"), -1)
        points = planar @ np.eye(3)[[row_axis, column_axis]] + (2 * sign - 1) * half_size * np.eye(3)[axis]
        faces.append(_triangulate_grid(points, planar + np.sum(base_center) + 0.37 * (axis + 3 * sign)))
    return concatenate_meshes(faces).transform(np.add(base_center, (0, 0, half_size[2])))


def build_lathe(radii: Vector, heights: Vector, base_center: Vector = (0, 0, 0)) -> Mesh:
    """Revolve the profile `(radii, heights)` around the z axis, and cap both ends."""
    angles = np.linspace(0, 2 * np.pi, LATHE_SEGMENT_COUNT + 1)[:, None]

    def revolve(radius: np.ndarray, z: np.ndarray, planar: bool) -> Mesh:
        points = np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), z), -1)
        length = np.cumsum(np.hypot(np.diff(radius, prepend=radius[0]), np.diff(z, prepend=z[0])))
        unrolled = np.stack(np.broadcast_arrays(angles * radius.mean(), length), -1)
        return _triangulate_grid(points, points[..., :2] if planar else unrolled)

    radius, z = np.asarray(radii, float), np.asarray(heights, float)
    base, top = (np.array([1e-4, radius[0]]), z[[0, 0]]), (np.array([radius[-1], 1e-4]), z[[-1, -1]])
    return concatenate_meshes(
        [revolve(*base, True), revolve(radius, z, False), revolve(*top, True)]
    ).transform(base_center)


def build_rounded_box(size: Vector, base_center: Vector = (0, 0, 0), roundness: float = 0.35) -> Mesh:
    """Build a box with rounded edges. A `roundness` of 1 gives an ellipsoid."""
    half_size = np.asarray(size) / 2
    cube = build_box((3, 3, 3), (0, 0, -1.5))
    power, unit = 2 / roundness, cube.vertices / 1.5
    unit = unit / np.linalg.norm(unit, power, axis=-1, keepdims=True)
    normals = np.sign(unit) * np.abs(unit) ** (power - 1) / half_size
    rounded = Mesh(
        unit * half_size,
        normals / np.linalg.norm(normals, axis=-1, keepdims=True),
        cube.uv * half_size.mean() / 1.5,
    )
    return rounded.transform(np.add(base_center, (0, 0, half_size[2])))


def _triangulate_grid(points: Float[np.ndarray, "R C 3"], uv: Float[np.ndarray, "R C 2"]) -> Mesh:
    """Triangulate a grid of `points` with smooth normals, which point along rows × columns."""
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=-1, keepdims=True)
    index = np.arange(points[..., 0].size).reshape(points.shape[:2])
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1)
    faces = quads[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Mesh(*(values.reshape(index.size, -1)[faces] for values in (points, normals, uv)))
