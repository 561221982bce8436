import os
import pty
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import ROOT, run_command, run_python

from data_pipeline.slide import slide, slide_truth
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video

TRACK = "track clip.mp4 --size 128x160"


@pytest.fixture(autouse=True)
def _create_inputs(chdir_tmp_path):
    write_video("clip.mp4", slide(6))
    Path("points.csv").write_text("t,x,y,name\n0,30,40,=nose\n3,64.5,50,tail\n")


def test_track_then_render():
    assert run_command(f"{TRACK} --queries points.csv -o out/tracks.npz --render a.mp4") == 0
    with np.load("out/tracks.npz") as tracks:
        assert_allclose(tracks["xy"], slide_truth([[0, 30, 40], [3, 64.5, 50]], 6), atol=0.5)
        assert tracks["visible"].all()
        assert tracks["names"].tolist() == ["=nose", "tail"]
    assert run_command("render clip.mp4 out/tracks.npz -o b.mp4") == 0
    assert Path("a.mp4").read_bytes() == Path("b.mp4").read_bytes()
    assert len(open_video("a.mp4")) == 6


def test_masked_and_default_grids():
    cv2.imwrite("left.png", np.tile(np.uint8(np.arange(128) < 64), (96, 1)))
    assert (
        run_command(f"{TRACK} --grid 2 --mask left.png -o masked.npz")
        == run_command(f"{TRACK} -o default.npz")
        == 0
    )
    assert np.load("masked.npz")["queries"].tolist() == [[0, 31.5, 23.5], [0, 31.5, 71.5]]
    assert np.load("default.npz")["xy"].shape == (6, 256, 2)


def test_models_and_help(capsys):
    assert run_command("models") == run_command("") == 0
    out = capsys.readouterr().out
    assert out.startswith("compact (default)")
    assert "render" in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("track none.mp4 -o t.npz", "none.mp4"),
        ("track empty.mp4 -o t.npz", "empty.mp4"),
        ("track clip.mp4", "--out"),
        (f"{TRACK} --queries late.csv -o t.npz", "frames 0 to 5"),
        (f"{TRACK} --queries nan.csv -o t.npz", "nan"),
        (f"{TRACK} --queries points.csv --grid 3 -o t.npz", "can't be combined with"),
        (f"{TRACK} --grid 0 -o t.npz", "at least 1"),
        (f"{TRACK} --grid many -o t.npz", "--grid"),
        (f"{TRACK} --grid 99999 -o t.npz", "too many"),
        (f"{TRACK} --model nothing -o t.npz", "no model"),
        (f"{TRACK} --precision half -o t.npz", "float32, bfloat16"),
        ("track clip.mp4 --size big -o t.npz", "384x512"),
        ("track clip.mp4 --size 100x100 -o t.npz", "multiples of 16"),
        (f"{TRACK} -o t.txt", "must end in .npz"),
        (f"{TRACK} -o t.npz --render clip.mp4", "overwrite"),
        (f"{TRACK} -o t.npz --render link.mp4", "overwrite"),
        (f"{TRACK} --queries points.csv -o points.csv", "overwrite"),
        ("render clip.mp4 points.csv -o o.mp4", "not a tracks file"),
        ("train points.csv --out run", "not valid TOML"),
        ("train odd.toml --out run", "data.size 40x40"),
        ("train smoke.toml --out clip.mp4", "not a directory"),
    ],
)
def test_invalid_input_prints_one_line_and_changes_no_file(command, message, capfd):
    Path("empty.mp4").touch()
    Path("link.mp4").symlink_to("clip.mp4")
    Path("late.csv").write_text("t,x,y\n6,1,1\n")
    Path("nan.csv").write_text("t,x,y\n0,nan,1\n")
    Path("odd.toml").write_text("[run]\nsteps = 1\n[data]\nsize = [40, 40]\n")
    Path("smoke.toml").write_text((ROOT / "experiments/configs/smoke.toml").read_text())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_command(command) != 0
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_progress_is_displayed_in_a_terminal():
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "jaxtrack", *f"{TRACK} --grid 2 -o t.npz --render o.mp4".split()]
    subprocess.run(command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    output = os.read(controller, 1 << 16).decode(errors="replace")  # A read may end within a character.
    assert "Tracking" in output
    assert "0/6" in output


def test_core_needs_no_optional_dependency_and_keeps_the_jax_config():
    script = """
import sys, jax
sys.modules.update(av=None, tensorflow=None, torch=None, skimage=None)
settings = dict(jax.config.values)
import jaxtrack, jaxtrack.inference.tracker, jaxtrack.training.loop, data_pipeline.procedural, numpy
assert {key: jax.config.values[key] for key in settings} == settings
print(jaxtrack.load(size=(128, 160)).track(numpy.zeros((2, 8, 8, 3), "uint8"), [[0, 1, 1]]).xy.shape)
"""
    result = run_python("-c", script)
    assert result.stdout == "(2, 1, 2)\n", result.stderr
