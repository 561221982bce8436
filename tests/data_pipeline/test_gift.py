"""The MuJoCo generator, checked against its own rendered frames and depth."""

import json
import os
import pickle
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import trimesh
from markers import needs_tensorflow
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import map_coordinates, maximum_filter, minimum_filter
from support import run_command, run_python

from data_pipeline.gift import cameras, clips, labels, training
from data_pipeline.gift.furniture import AssetGenerator
from data_pipeline.gift.mesh_files import MeshFile
from data_pipeline.gift.meshes import TexturedMesh, build_rounded_box, concatenate_meshes
from data_pipeline.gift.renderer import MujocoRenderer
from data_pipeline.gift.scenes import Scene, create_static_object
from data_pipeline.gift.subset_names import SUBSETS
from data_pipeline.gift.targets import GeneratedTarget
from data_pipeline.training_data import open_source
from jaxtrack import InputError
from jaxtrack.io.video import open_video

SMALL_OPTIONS = "--size 128 --frames 6 --objects 16"
TARGET_POOL = [GeneratedTarget(0, index) for index in range(6)]


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gift") / "out"
    assert run_command(f"gift generate {directory} --videos 1 {SMALL_OPTIONS}") == 0
    return directory


pytestmark = pytest.mark.usefixtures("chdir_tmp_path")


def build_marker_scene(scene, points):
    """Return `scene` with its geometry replaced by a small white sphere at each of `points`."""
    white, radius = np.full((2, 2, 3), 255, np.uint8), 0.025

    def build_markers(index):
        positions = points.local_position[points.object_index == index] - (0, 0, radius)
        return (
            (
                TexturedMesh(
                    concatenate_meshes(
                        build_rounded_box([2 * radius] * 3, center, 1.0) for center in positions
                    ),
                    white,
                ),
            )
            if len(positions)
            else ()
        )

    objects = [
        scene_object._replace(asset=build_markers(index)) for index, scene_object in enumerate(scene.objects)
    ]
    return Scene(objects, [], scene.trajectory)


def measure_marker_errors(frames, xy):
    """Return the distance to the nearest blob's centroid, for positions away from others and the border."""
    errors = []
    for frame, positions in zip(frames, xy, strict=True):
        gray = frame[..., 1].astype(float)
        count, blobs = cv2.connectedComponents(cv2.dilate(np.uint8(gray > 30), np.ones((3, 3))))
        moments = [cv2.moments(gray * (blobs == blob)) for blob in range(1, count)]
        centroids = np.array([(m["m10"] / m["m00"], m["m01"] / m["m00"]) for m in moments])
        is_isolated = (np.linalg.norm(positions - positions[:, None], axis=-1) < 16).sum(1) == 1
        is_isolated &= (positions > 10).all(1) & (positions < np.subtract(gray.shape[::-1], 10)).all(1)
        errors += [np.linalg.norm(centroids - position, axis=1).min() for position in positions[is_isolated]]
    return np.array(errors)


def test_stored_labels_match_rendered_markers(monkeypatch):
    config = clips.BenchmarkConfig(size=256, frames=30, maps=False)
    renderer, points, *rest = clips.sample_clip(config, "complex", 0, TARGET_POOL)
    monkeypatch.setattr(
        clips,
        "sample_clip",
        lambda *_: (MujocoRenderer(build_marker_scene(renderer.scene, points)), points, *rest),
    )
    clips.write_clip(Path("clip"), config, "complex", 0, TARGET_POOL)
    xy = np.load("clip/labels.npz")["points"].swapaxes(0, 1) * 256 - 0.5
    errors = measure_marker_errors(open_video("clip/video.mp4").frames(), xy)
    print("markers:", len(errors), errors.mean(), errors.max())
    assert len(errors) > 80 and errors.max() < 0.25


def test_moving_points_match_markers_and_depth_occlusion(monkeypatch):
    calls, compute_tracks = [], labels.compute_tracks
    monkeypatch.setattr(
        labels, "compute_tracks", lambda *arguments: calls.append(arguments) or compute_tracks(*arguments)
    )
    clip = training.Rooms(frames=8, size=(192, 256), points=400, speed=(3.0, 3.0)).render_clip(0, 0, 0)
    ((scene, points),) = [(renderer.scene, points) for renderer, points in calls]
    moving = np.array([len(scene.objects[index].positions) > 1 for index in points.object_index])
    assert moving.mean() > 0.3 and len(set(clip.query_frame)) > 1
    with MujocoRenderer(scene) as renderer:
        depths = compute_tracks(renderer, points)[2]
        maps = [renderer.render_depth_and_mask(frame)[0] for frame in range(8)]
    assert_occlusion_agrees(clip.xy, clip.visible, depths, np.stack(maps), min_occluded_count=100)
    marker_indices = np.flatnonzero(moving & (depths > 1).all(0))[:16]
    with MujocoRenderer(build_marker_scene(scene, points.take(marker_indices))) as renderer:
        errors = measure_marker_errors(map(renderer.render_frame, range(8)), clip.xy[:, marker_indices])
    print("markers:", len(errors), errors.mean(), errors.max())
    assert len(errors) > 30 and errors.max() < 0.25


def assert_occlusion_agrees(xy, visible, depth, maps, min_occluded_count=0):
    """Away from depth edges, a visible point must have the rendered depth, and an occluded one more."""
    column, row = np.moveaxis(np.rint(xy).astype(int), -1, 0)
    in_bounds = (column >= 0) & (column < maps.shape[2]) & (row >= 0) & (row < maps.shape[1]) & (depth > 0)
    assert not visible[~in_bounds].any()
    pixel_indices = (np.nonzero(in_bounds)[0], row[in_bounds], column[in_bounds])
    near, far = (extreme(maps, (1, 3, 3))[pixel_indices] for extreme in (minimum_filter, maximum_filter))
    smooth, visible, depth = far - near < 0.1, visible[in_bounds], depth[in_bounds]
    behind = depth > far + 0.003
    is_inconsistent = smooth & np.where(visible, behind | (depth < near - 0.003), depth < near)
    print(
        "occlusion:",
        smooth.sum(),
        "checked,",
        (smooth & ~visible).sum(),
        "occluded,",
        is_inconsistent.sum(),
        "wrong",
    )
    assert (
        is_inconsistent.sum() <= 0.002 * smooth.sum()
        and (smooth & behind).sum() >= min_occluded_count
        and smooth.any()
    )


@pytest.mark.parametrize("subset", SUBSETS)
def test_clip_has_ten_points_on_targets_and_consistent_maps(benchmark, subset):
    clip = {
        name: array for path in benchmark.glob(f"{subset}/*/*.npz") for name, array in np.load(path).items()
    }
    depth, point_depth = (
        np.load(next(benchmark.glob(f"{subset}/*/{n}.npz")))["depth"] for n in ("depth", "labels")
    )
    xy, visible = clip["points"].swapaxes(0, 1) * 128 - 0.5, ~clip["occluded"].T
    assert xy.shape == (6, 10, 2) and visible[0].sum() >= 5
    assert set(clip["object"]) <= ({1} if "normal" in subset else {1, 2, 3, 4})
    assert_occlusion_agrees(xy, visible, point_depth.T, depth / 1000)

    rows, columns = np.rint(xy[0, visible[0]]).astype(int).T[::-1]
    assert np.mean(clip["masks"][0, rows, columns] == clip["object"][visible[0]]) >= 0.7
    flow = [
        map_coordinates(np.float32(clip["flow"][3, ..., axis]), xy[3].T[::-1], order=1) for axis in (0, 1)
    ]
    assert np.median(np.linalg.norm(np.transpose(flow) - (xy[4] - xy[3]), axis=1)[visible[3]]) < 0.06
    normals = clip["normals"][0] @ clip["rotations"][0].T / 127
    rotation = clip["rotations"][0]
    intrinsics = clip["intrinsics"]
    rays = (
        np.dstack([*np.indices((128, 128))[::-1], np.ones((128, 128))])
        @ np.linalg.inv(intrinsics).T
        @ rotation.T
    )
    floor = abs(clip["positions"][0, 2] + rays[..., 2] * depth[0] / 1000 + 0.005) < 0.007
    assert floor.mean() > 0.1 and np.quantile(normals[floor][:, 2], 0.05) > 0.99


def test_generation_resumes_to_identical_files_and_rejects_other_settings(benchmark, capsys):
    def read_files(directory):
        return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*.*")}

    shutil.copytree(benchmark, "copy")
    Path("copy/complex-mid/complex-mid-0000/labels.npz").rename(
        "copy/complex-mid/complex-mid-0000/.unfinished-1"
    )
    shutil.rmtree("copy/normal-low")
    assert run_command(f"gift generate copy --videos 1 {SMALL_OPTIONS}") == 0
    assert "wrote 2 clips" in capsys.readouterr().out and read_files("copy") == read_files(benchmark)
    for command, message in [("copy --seed 1", "seed was 0"), (".", "not empty"), ("new --size 99", "even")]:
        assert run_command(f"gift generate {SMALL_OPTIONS} {command}") == 1
        assert message in capsys.readouterr().err


def test_report_table_and_export_give_equal_scores(benchmark, capsys):
    assert run_command(f"eval {benchmark} --model lucas-kanade --json all.json") == 0
    subsets = json.loads(Path("all.json").read_text())["subsets"]
    assert tuple(subsets) == SUBSETS and cv2.imread("all.png").std() > 0
    assert subsets["normal-high"]["delta_avg"] > 80
    change = np.mean([subsets[f"{m}-low"]["AJ"] - subsets[f"{m}-high"]["AJ"] for m in ("normal", "complex")])
    assert f"| lucas-kanade | {change:+.1f} / " in capsys.readouterr().out

    assert run_command(f"gift export {benchmark} tapvid") == 0
    assert (
        run_command("eval tapvid/complex-low.pkl --model lucas-kanade --protocol first --json one.json") == 0
    )
    assert json.loads(Path("one.json").read_text())["AJ"] == pytest.approx(subsets["complex-low"]["AJ"])
    data = Path("tapvid/normal-mid.pkl").read_bytes()
    assert pickle.loads(data)["normal-mid-0000"]["video"].shape == (6, 128, 128, 3) and b"_core" not in data

    Path("a|b").mkdir()
    for path in benchmark.glob("*/*/labels.npz"):
        ground_truth = np.load(path)
        np.savez(
            f"a|b/{path.parent.name}",
            xy=ground_truth["points"].swapaxes(0, 1) * 128 - 0.5,
            visible=~ground_truth["occluded"].T,
        )
    capsys.readouterr()
    assert run_command(f"gift table {benchmark} a|b dis --davis {benchmark}/normal-high") == 0
    output = capsys.readouterr().out
    assert r"| a\|b |" + " 100.0 / 100.0 / 100.0 |" * 6 in output and "Table 3" in output
    assert run_command(f"texture {benchmark} --json texture.json") == 0
    scores = json.loads(Path("texture.json").read_text())
    assert scores["normal-low"]["rgb_variance"] < scores["normal-high"]["rgb_variance"]


def test_missing_opengl_library_is_reported():
    script = """
import ctypes
load = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *a, **k: load(self, name and name.replace("OSMesa", "?"), *a, **k)
from data_pipeline.gift.workers import load_mujoco
load_mujoco()
"""
    error = run_python("-c", script, env=os.environ | {"MUJOCO_GL": "osmesa"}).stderr.splitlines()[-1]
    assert "InputError" in error and "libosmesa6" in error


def test_only_complex_motion_changes_target():
    targets, times = np.array([[1.0, 0, 0.5], [-1, 0, 0.5], [0, 1, 0.5]]), np.arange(200.0)
    for seed in range(20):
        normal, complex_ = (
            cameras.sample_camera_trajectory(
                np.random.default_rng(seed), motion, targets, times, (512, 512)
            ).project(np.tile(targets[0], (200, 1, 1)))[0]
            - 255.5
            for motion in ("normal", "complex")
        )
        assert abs(normal).max() < 20 and abs(complex_[0]).max() < 40 < abs(complex_[:61]).max()


def test_training_assets_differ_from_benchmark_and_batches_are_deterministic():
    textures = [
        {
            assets.sample_furniture(assets.create_rng("target", index))[0].texture.tobytes()
            for index in range(4)
        }
        for assets in (AssetGenerator("benchmark", 0), AssetGenerator("training", 0))
    ]
    assert len(textures[0] | textures[1]) == 8
    source, _ = open_source({"source": "rooms", "frames": 2, "size": [32, 48], "points": 8, "objects": 2})
    batch = next(source.batches(0, 5, [2, 3]))
    for batched, single in zip(batch[:5], source.render_clip(0, 5, 3), strict=False):
        assert_array_equal(batched[1], single)


def write_mesh(path, texture):
    """Write a textured square that faces +z, with y up, as OBJ (with material and texture) or GLB."""
    corners, path = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]), Path(path)
    visual = trimesh.visual.TextureVisuals(corners[:, :2], image=Image.fromarray(texture))
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]], visual=visual).export(path)
    return MeshFile(path.parent, path.name, "y")


QUADRANT_TEXTURE = np.kron([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [0, 0, 0]]], np.ones((8, 8, 1))).astype(
    np.uint8
)


@pytest.mark.parametrize("suffix", ["obj", "glb"])
def test_mesh_file_is_upright_with_unmirrored_texture(suffix):
    view = cameras.create_look_at_trajectory(
        (64, 64), np.array([[0.5, 0, 0.5]]), *np.array([[0.0], [0.0], [1.1]])
    )
    with MujocoRenderer(
        Scene([create_static_object(write_mesh(f"m/a.{suffix}", QUADRANT_TEXTURE).load())], [], view)
    ) as renderer:
        rendered = renderer.render_frame(0)[16::32, 16::32]
    assert_array_equal(rendered > 8, QUADRANT_TEXTURE[::8, ::8] > 0)


def test_windows_mesh_loads_and_missing_texture_is_reported():
    mesh = write_mesh("m/a.obj", QUADRANT_TEXTURE)
    clean, (texture,), (material,) = mesh.load(), Path("m").glob("*.png"), Path("m").glob("*.mtl")
    material.write_text(material.read_text().replace(texture.name, rf"C:\Art\{texture.name}"))
    for path in (material, Path("m/a.obj")):
        path.write_text(path.read_text().partition("\n")[2].lstrip(), "utf-8-sig", newline="\r\n")
    assert_allclose(mesh.load()[0].mesh.vertices, clean[0].mesh.vertices)
    assert_array_equal(mesh.load()[0].texture, QUADRANT_TEXTURE)
    for corrupt in (lambda: texture.write_bytes(b"no"), texture.unlink):
        corrupt()
        with pytest.raises(InputError, match=f"a.obj: .*{texture.name} is missing"):
            mesh.load()


@pytest.mark.slow
def test_mesh_directory_is_classified_and_generates_benchmark(capsys):
    noise = np.random.default_rng(0).uniform(-1, 1, (64, 64, 1)) * np.ones(3)
    for index in range(10):
        write_mesh(f"meshes/{index}/model.obj", np.uint8(128 + 14 * index * noise))
    assert run_command("texture meshes --json classes.json") == 0
    assert "low 3, mid 4, high 3" in capsys.readouterr().out and Path("meshes.texture.png").exists()
    classes = [entry["class"] for entry in json.loads(Path("classes.json").read_text()).values()]
    assert classes == ["low"] * 3 + ["mid"] * 4 + ["high"] * 3
    assert run_command("gift generate out --meshes meshes --videos 1 --size 32 --frames 2 --no-maps") == 0
    assert len(list(Path("out").glob("*/*/*"))) == 6 * 3


@pytest.mark.slow
@needs_tensorflow
def test_rooms_convert_to_shards():
    options = "--videos 2 --set frames=3 --set size=[48,64] --set points=20 --set encoded=1"
    assert run_command(f"shards rooms out {options}") == 0
    assert run_command("eval out --model dis --json scores.json") == 0
    assert json.loads(Path("scores.json").read_text())["delta_avg"] > 50
