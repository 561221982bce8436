"""Textured mesh files from the user, read by trimesh."""

import logging
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from data_pipeline.gift.meshes import Asset, Mesh, TexturedMesh, compute_bounds
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra

MESH_SUFFIXES = (".obj", ".glb", ".gltf", ".ply")
MAX_TRIANGLES = 1_000_000
MAX_TEXTURE_SIDE = 1024

UpAxis = Literal["y", "z"]


class MeshFile(NamedTuple):
    directory: Path
    name: str
    """The path relative to `directory`. Materials and textures may be anywhere under `directory`."""
    up: UpAxis

    def load(self) -> Asset:
        """Read the mesh with z up, or raise an `InputError` that names the file."""
        trimesh, path = import_extra("trimesh", "gift"), self.directory / self.name
        logging.getLogger("trimesh").setLevel(logging.ERROR)
        resolver = _ResourceResolver(self.directory, path.parent)
        try:
            scene = trimesh.load_scene(str(path), resolver=resolver.create_trimesh_resolver(trimesh))
            meshes = [mesh for mesh in scene.dump() if isinstance(mesh, trimesh.Trimesh) and mesh.area > 0]
            triangle_count = sum(len(mesh.faces) for mesh in meshes)
            require(triangle_count > 0, "it has no triangles")
            require(
                triangle_count <= MAX_TRIANGLES,
                f"it has {triangle_count:,} triangles, and the limit is {MAX_TRIANGLES:,}",
            )
            # trimesh ignores a missing texture, which would classify the object as low-texture.
            require(not resolver.missing_names, f"{', '.join(resolver.missing_names)} is missing or damaged")
            rotation = np.eye(3) if self.up == "z" else np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
            asset = tuple(_convert_mesh(mesh, rotation) for mesh in meshes)
            require(bool(np.isfinite(compute_bounds(asset)).all()), "its vertices are not finite")
        except Exception as error:  # An invalid mesh can raise any exception in trimesh.
            raise InputError(f"Can't read the mesh {path}: {error}.") from error
        return asset


def find_meshes(directory: Path, up: UpAxis = "y") -> list[MeshFile]:
    """List the mesh files under `directory`, sorted by path. `up` is their vertical axis."""
    names = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*"))
    return [MeshFile(directory, name, up) for name in names if name.lower().endswith(MESH_SUFFIXES)]


class _ResourceResolver:
    """Reads the files that a mesh references, by POSIX or Windows path, and only from under `root`."""

    def __init__(self, root: Path, mesh_directory: Path) -> None:
        self.root, self.mesh_directory = root.resolve(), mesh_directory
        self.missing_names: list[str] = []

    def read_resource(self, name: str) -> bytes:
        stored_path = Path(name.strip().replace("\\", "/"))
        for candidate in (stored_path, stored_path.name):
            path = (self.mesh_directory / candidate).resolve()
            if path.is_relative_to(self.root) and path.is_file():
                if path.suffix.lower() in Image.registered_extensions():
                    self.missing_names.append(name)  # It stays listed if decoding raises.
                    Image.open(path).load()
                    self.missing_names.pop()
                data = path.read_bytes()
                return data.removeprefix(b"\xef\xbb\xbf")
        self.missing_names.append(name)
        raise FileNotFoundError(name)

    def create_trimesh_resolver(self, trimesh: Any) -> Any:
        resolver = trimesh.resolvers.FilePathResolver(str(self.mesh_directory))
        resolver.get = self.read_resource
        return resolver


def _convert_mesh(mesh: Any, rotation: np.ndarray) -> TexturedMesh:
    material, uv = getattr(mesh.visual, "material", None), getattr(mesh.visual, "uv", None)
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is not None and uv is not None and len(uv) == len(mesh.vertices):
        image = image.convert("RGB")
        image.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
        texture, uv = np.asarray(image), (np.asarray(uv) * (1, -1) + (0, 1))[mesh.faces]
    else:  # Store each triangle's color in its own texel.
        colors = mesh.visual.face_colors if material is None else material.main_color
        side = int(np.ceil(np.sqrt(len(mesh.faces))))
        texture = np.resize(np.asarray(colors, np.uint8)[..., :3], (side, side, 3))
        texels = np.stack(np.divmod(np.arange(len(mesh.faces)), side)[::-1], -1)
        uv = np.repeat((texels[:, None] + 0.5) / side, 3, 1)
    face_normals = np.asarray(mesh.face_normals)[:, None]
    vertex_normals = np.asarray(mesh.vertex_normals)[mesh.faces]
    # Vertex normals that differ much from the face's would smooth a sharp edge.
    is_smooth = (face_normals * vertex_normals).sum(-1, keepdims=True) > 0.85
    normals = np.where(is_smooth, vertex_normals, face_normals)
    return TexturedMesh(
        Mesh(np.asarray(mesh.triangles) @ rotation, normals @ rotation, uv).make_two_sided(), texture
    )
