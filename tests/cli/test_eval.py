"""`jaxtrack eval` on sliding textures, written in each dataset's own format."""

import gzip
import json
import os
import pickle
from pathlib import Path

import cv2
import lmdb
import numpy as np
import pytest
from support import run_command, run_python, write_pth

from data_pipeline.slide import slide, slide_truth
from jaxtrack.io.queries import read_queries
from jaxtrack.io.video.writer import write_video

FRAMES = slide(12)
XY = slide_truth([[0, 20, 30], [0, 60.5, 40], [0, 90, 15]], 12).astype(np.float32)
VISIBLE = np.arange(12)[:, None] >= [0, 0, 3]
LABELS = {"points": ((XY + 0.5) / (128, 96)).swapaxes(0, 1), "occluded": ~VISIBLE.T}


@pytest.fixture(autouse=True)
def create_data_directory(chdir_tmp_path):
    Path("data").mkdir()


def run_eval(options):
    return run_command(f"eval {options}")


def get_report(options):
    assert run_eval(f"{options} --size 128x160 --json scores.json") == 0
    return json.loads(Path("scores.json").read_text())


def write_image(path, frame):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(path, frame[..., ::-1])


def write_clip(name="a", **changes):
    write_video(f"data/{name}/video.mp4", FRAMES)
    np.savez(f"data/{name}/labels.npz", **LABELS | changes)


def test_clip_directories_with_sparse_labels_and_without_visible_points():
    has_label = np.arange(12) % 4 == np.zeros((3, 1))
    write_clip("a", labelled=has_label, points=np.where(has_label[..., None], LABELS["points"], np.nan))
    write_clip("b", occluded=np.ones((3, 12), bool))
    report = get_report("data")
    assert min(report["AJ"], report["delta_avg"], report["OA"]) > 95
    assert [row["name"] for row in report["videos"]] == ["a", "b"]
    assert (report["protocol"]["name"], len(report["weights_sha256"])) == ("first", 64)
    assert report["tracker"]["one_at_a_time"]


@pytest.mark.parametrize("protocol", ["tapvid-first", "tapvid-strided", "cotracker-rgb-stacking"])
def test_tapvid_as_a_dictionary_of_arrays_and_a_list_of_jpegs(protocol):
    jpegs = np.array([cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in FRAMES])
    Path("data/davis.pkl").write_bytes(pickle.dumps({"cows": {"video": FRAMES, **LABELS}}, protocol=2))
    Path("data/kinetics.pkl").write_bytes(pickle.dumps([{"video": jpegs, **LABELS}]))
    report = get_report(f"data --protocol {protocol}")
    assert [row["name"] for row in report["videos"]] == ["cows", "kinetics_0"]
    assert min(row["delta_avg"] for row in report["videos"]) > 90


@pytest.mark.parametrize(
    "flags", [{"visibilities": VISIBLE.astype(np.float16)}, {"visibs": VISIBLE, "valids": VISIBLE | True}]
)
def test_pointodyssey_with_either_visibility_format(flags):
    for index, frame in enumerate(FRAMES):
        write_image(f"data/test/hall/rgbs/rgb_{index:05}.jpg", frame)
    xy = XY.astype(np.float16)
    xy[5, 0] = np.inf
    np.savez("data/test/hall/anno.npz", trajs_2d=xy, trajs_3d=None, **flags)
    report = get_report("data")
    assert (report["data"], report["survival_16"], report["survival"]) == ("PointOdyssey", 100, 100)
    assert min(report["delta_avg"], report["delta_vis"]) > 95
    assert report["MTE"] < 0.7


def test_dynamic_replica():
    entries, hidden = [], np.arange(12)[:, None] == [0, 4, 4]
    for index, frame in enumerate(FRAMES):
        write_image(f"data/valid/room/{index}.png", frame)
        write_pth(
            f"data/valid/room/{index}.pth",
            {"traj_2d": np.insert(XY[index], 2, 7, axis=1), "verts_inds_vis": ~hidden[index]},
        )
        entry = {"sequence_name": "room", "frame_number": index, "image": {"path": f"room/{index}.png"}}
        entries += [
            entry | {"camera_name": "left", "trajectories": {"path": f"room/{index}.pth"}},
            entry | {"camera_name": "right"},
        ]
    Path("data/valid/frame_annotations_valid.jgz").write_bytes(
        gzip.compress(json.dumps(entries[::-1]).encode())
    )
    report = get_report("data")
    assert report["data"] == "Dynamic Replica"
    assert min(report["delta_all"], report["delta_vis"], report["delta_occ"]) > 95


def write_cvo(frame_count, is_directory=False, serialize=pickle.dumps):
    flows = [
        np.full((96, 128, 5, 2), sign * (frame_count - 1) * np.array([2, 1]), np.float32) for sign in (1, -1)
    ]
    forward, backward = (
        (flow * 128 + 32768).astype(np.uint16) if frame_count == 7 else flow for flow in flows
    )
    stacked = np.concatenate(FRAMES[:frame_count], -1)
    values = {
        "imgs": stacked,
        "imgs_blur": 0 * stacked,
        "fflows": forward.reshape(96, 128, -1),
        "bflows": backward.reshape(96, 128, -1),
    }
    with lmdb.open("cvo.lmdb", subdir=is_directory) as database, database.begin(write=True) as entries:
        entries.put(b"__samples__", serialize([0]))
        for key, value in values.items():
            entries.put(f"00000_{key}".encode(), serialize(value))


@pytest.mark.parametrize(("frame_count", "is_directory"), [(7, False), (9, True)], ids=["short", "extended"])
def test_cvo(frame_count, is_directory):
    write_cvo(frame_count, is_directory)
    report = get_report("cvo.lmdb")
    assert report["EPE_vis"] < 0.5
    assert report["OA"] > 90
    assert get_report("cvo.lmdb --protocol cvo-final")["EPE_vis"] > 5


def test_saved_predictions_for_the_written_queries_are_scored():
    Path("data/a.pkl").write_bytes(pickle.dumps({"../up": {"video": FRAMES, **LABELS}}))
    assert run_eval("data --protocol first --write-queries queries") == 0
    (query_path,) = Path("queries").iterdir()
    assert read_queries(query_path).txy.tolist() == [[0, 20, 30], [0, 60.5, 40], [3, 96, 18]]
    # The second point is 3 px off at 256 × 256, on 11 of the 30 scored entries.
    np.savez(query_path.with_suffix(".npz"), xy=XY + np.array([[0, 0], [1.5, 0], [0, 0]]), visible=VISIBLE)
    report = get_report("data --protocol first --tracks queries")
    assert report["delta_avg"] == pytest.approx(100 * (3 + 2 * 19 / 30) / 5)
    assert report["AJ"] == pytest.approx(100 * (3 + 2 * 19 / 41) / 5)
    assert (report["OA"], report["weights_sha256"]) == (100, None)


@pytest.mark.slow
def test_scores_are_equal_on_one_and_two_devices():
    for name in "abc":
        write_clip(name, points=LABELS["points"] + ord(name) % 3 * np.arange(12)[:, None] / 500)
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    result = run_python(
        "-m", "jaxtrack", "eval", "data", "--size", "128x160", "--json", "two.json", env=environment
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(Path("two.json").read_text())["videos"] == get_report("data")["videos"]


class MkdirPickle:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class ObjectArrayPickle:
    def __reduce__(self):
        return np.ndarray, ((1,), "O", bytes(8))


@pytest.mark.parametrize(
    ("write_data", "options", "message"),
    [
        (lambda: None, "data", "none of the known data sets"),
        (lambda: None, "nowhere", "There is no nowhere"),
        (
            lambda: Path("a.pkl").write_bytes(pickle.dumps([MkdirPickle()])),
            "a.pkl",
            "mkdir, and only arrays",
        ),
        (lambda: Path("a.pkl").write_bytes(pickle.dumps([ObjectArrayPickle()])), "a.pkl", "OBJECT array"),
        (lambda: Path("a.pkl").write_bytes(pickle.dumps([{"video": FRAMES}])), "a.pkl", "lacks 'points'"),
        (
            lambda: Path("a.pkl").write_bytes(pickle.dumps([FRAMES])[:99]),
            "a.pkl",
            "Can't read a.pkl as TAP-Vid",
        ),
        (lambda: write_clip(occluded=~VISIBLE), "data", "points must be [N, T, 2]"),
        (
            lambda: write_clip(**{key: array[:, :9] for key, array in LABELS.items()}),
            "data",
            "12 frames, but labels for 9",
        ),
        (lambda: write_cvo(7, serialize=lambda _: b"\0\0"), "cvo.lmdb", "PyArrow"),
        (write_clip, "data --protocol cvo", "labeled with tracks"),
        (write_clip, "data --protocol frist", "did you mean 'first'"),
        (write_clip, "data --channel 7", "channel"),
        (write_clip, "data --model dis --size 64x64", "dis has no settings"),
        (write_clip, "data --tracks data", "Can't read data/a.npz"),
        (
            lambda: (write_clip(), np.savez("a.npz", xy=XY[:2], visible=VISIBLE)),
            "data --tracks .",
            "[12, 3, 2]",
        ),
    ],
)
def test_invalid_input_is_reported(write_data, options, message, capsys):
    write_data()
    assert run_eval(options) == 1
    assert message in capsys.readouterr().err
    assert not Path("ran").exists()
