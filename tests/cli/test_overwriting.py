"""Each command replaces its own outputs, the user's files only with --force, and never an input."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import ROOT, run_command

from data_pipeline.slide import slide
from jaxtrack.io.video.writer import write_video

TRACK = "track --size 128x160 --queries q.csv"
FLOW_FILE = ROOT / "tests/io/flow-format-1.npz"


@pytest.fixture(autouse=True)
def _create_inputs(chdir_tmp_path):
    write_video("data/a/video.mp4", slide(3))
    np.savez("data/a/labels.npz", points=np.full((1, 3, 2), 0.5), occluded=np.zeros((1, 3), bool))
    shutil.copy("data/a/video.mp4", "clip.mp4")
    Path("q.csv").write_text("t,x,y,name\n0,20,30,nose\n0,60,40,tail\n")


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_rejected(command, message, capsys):
    before = read_files()
    assert run_command(command) == 1
    assert message in capsys.readouterr().err
    assert read_files() == before


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (f"{TRACK} clip.mp4 -o t.npz", "t.npz"),
        (f"{TRACK} clip.mp4 -o t.csv", "t.csv"),
        (f"{TRACK} clip.mp4 -o t.ae.txt", "t.tail.ae.txt"),
        (f"{TRACK} clip.mp4 -o t.npz --render o.mp4", "o.mp4"),
        (f"{TRACK} clip.mp4 data/a/video.mp4 -o .", "video.npz"),
        ("render clip.mp4 saved.npz -o o.mp4", "o.mp4"),
        ("export saved.npz -o labels.csv", "labels.csv"),
        (f"export {FLOW_FILE} -o f.flo", "f.000001.flo"),
        (f"export {FLOW_FILE} -o f.flo", "f.000001.png"),
        ("eval data --model dis --json s.json", "s.json"),
        ("eval data --write-queries .", "a.csv"),
        ("compare data compact --size 128x160 -o c.jpg", "c.jpg"),
        ("texture clip.mp4", "clip.texture.png"),
        ("texture data --json s.json", "s.json"),
    ],
)
def test_user_file_needs_force_and_a_rerun_does_not(command, output, tracker, capsys):
    if "saved.npz" in command:
        tracker.track("clip.mp4", [[0, 20, 30]]).save("saved.npz")
    Path(output).write_text("t,x,y\n0,1,2\n")
    assert_rejected(command, "--force", capsys)
    assert run_command(f"{command} --force") == 0
    assert Path(output).read_bytes() != b"t,x,y\n0,1,2\n"
    assert run_command(command) == 0


def test_glob_after_render_does_not_overwrite_its_first_video(capsys):
    shutil.copy("clip.mp4", "first.mp4")
    assert_rejected(f"{TRACK} -o t.npz --render first.mp4 clip.mp4", "first.mp4", capsys)


def test_the_file_for_partial_tracks_is_checked(capsys):
    Path("t.partial.csv").write_text("notes")
    assert_rejected(f"{TRACK} clip.mp4 -o t.csv", "t.partial.csv", capsys)


def test_tracks_edited_with_numpy_need_force(capsys):
    assert run_command(f"{TRACK} clip.mp4 -o t.npz") == 0
    arrays = dict(np.load("t.npz"))
    np.savez("t.npz", **arrays | {"xy": arrays["xy"] + 1})
    assert_rejected(f"{TRACK} clip.mp4 -o t.npz", "--force", capsys)


@pytest.mark.parametrize("name", ["format-1.npz", "flow-format-1.npz"])
def test_released_archives_are_recognized(name):
    shutil.copy(ROOT / "tests/io" / name, "t.npz")
    assert run_command(f"{TRACK} clip.mp4 -o t.npz") == 0


@pytest.mark.parametrize(
    "command",
    [
        f"{TRACK} clip.mp4 -o q.csv",
        f"{TRACK} clip.mp4 -o t.npz --render clip.mp4",
        f"{TRACK} plates -o plates/1.png --format csv",
        f"{TRACK} clip.mp4 data/clip.mp4 -o {{name}}.ae.txt",
        "texture plates -o plates/1.png",
        "texture plates/%d.png -o plates/1.png",
        "compare data compact -o data/a/frame.png",
        "eval data --json data/a/notes.json",
    ],
)
def test_force_never_replaces_an_input_or_another_output(command, capsys):
    Path("plates").mkdir()
    for path in ("plates/0.png", "plates/1.png", "data/a/frame.png"):
        cv2.imwrite(path, slide(1)[0])
    Path("data/a/notes.json").write_text("{}")
    assert_rejected(f"{command} --force", "would overwrite", capsys)


@pytest.mark.parametrize("command", ["eval data --model dis", "texture data", "texture clip.mp4"])
def test_report_is_recognized_on_any_machine_until_it_is_annotated(command, monkeypatch, tmp_path, capsys):
    assert run_command(f"{command} --json s.json") == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other_machine"))
    assert run_command(f"{command} --json s.json") == 0
    Path("s.json").write_text(Path("s.json").read_text().replace("{", '{"note": "baseline",', 1))
    assert_rejected(f"{command} --json s.json", "--force", capsys)
