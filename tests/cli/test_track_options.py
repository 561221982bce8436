"""`--previous`, the read options, and the summary of `jaxtrack track`."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from support import run_command

from data_pipeline.slide import slide, slide_truth
from jaxtrack import Tracks
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video

TRACK = "track --size 128x160"


@pytest.fixture(autouse=True)
def _create_inputs(chdir_tmp_path):
    write_video("clip.mp4", slide(4))
    Path("q.csv").write_text("t,x,y,name\n0,20,30,nose\n0,60,40,tail\n")


def test_previous_keeps_every_point_without_drop_missing():
    assert run_command(f"{TRACK} clip.mp4 --queries q.csv --crop 0,0,112,80 -o t.npz") == 0
    before, update = Tracks.load("t.npz"), f"{TRACK} clip.mp4 --previous t.npz -o t.npz"
    assert run_command(update) == 0 and run_command(f"{update} --drop-missing") == 1
    assert_array_equal(Tracks.load("t.npz").xy, before.xy)
    Path("new.csv").write_text("t,x,y,name\n1,40,50,ear\n")
    assert run_command(f"{update} --queries new.csv") == 0
    assert Tracks.load("t.npz").names == ("nose", "tail", "ear")
    assert run_command(f"{update} --queries new.csv --drop-missing") == 0
    assert Tracks.load("t.npz").names == ("ear",)


@pytest.mark.parametrize(
    "command",
    [
        f"{TRACK} data/a/video.mp4 --previous saved/a.npz -o t.npz",
        "render data/a/video.mp4 saved/a.npz -o o.mp4",
        "eval data --tracks saved",
    ],
)
def test_tracks_match_a_copy_of_their_video_but_not_another_video(command, capsys):
    assert run_command(f"{TRACK} clip.mp4 --queries q.csv -o saved/a.npz") == 0
    write_video("data/a/video.mp4", slide(4, seed=5))
    np.savez("data/a/labels.npz", points=np.full((2, 4, 2), 0.5), occluded=np.zeros((2, 4), bool))
    assert run_command(command) == 1 and "another video" in capsys.readouterr().err
    shutil.copy("clip.mp4", "data/a/video.mp4")
    assert run_command(command) == 0


def test_read_options_are_applied_and_stored():
    stack = np.zeros((4, 4, 96, 128), np.uint16)
    stack[:, 3] = 100 + 2.0 * slide(4)[..., 0]
    tifffile.imwrite("cells.tif", stack, imagej=True, metadata={"axes": "TCYX"})
    assert (
        run_command(
            f"{TRACK} cells.tif --queries q.csv --fps 8 --channel 3 --intensity-range 100,610 -o t.npz"
        )
        == 0
    )
    assert (
        run_command(f"{TRACK} cells.tif --previous t.npz -o t.npz")
        == run_command("render cells.tif t.npz -o o.mp4")
        == 0
    )
    tracks = Tracks.load("t.npz")
    assert tracks.read_options == {"fps": 8, "channel": 3, "intensity_range": [100, 610]}
    assert_allclose(tracks.xy, slide_truth([[0, 20, 30], [0, 60, 40]], 4), atol=0.5)
    assert_allclose([tracks.times, open_video("o.mp4").times], [np.arange(4) / 8] * 2)
    assert run_command("texture cells.tif --channel 3") == 0


def test_pattern_is_named_without_its_number_and_summarized(capsys):
    for index, frame in enumerate(slide(3)):
        for camera in (0, 1):
            cv2.imwrite(f"frame{index:03}_cam{camera}.png", frame)
    assert run_command(f"{TRACK} frame%03d_cam0.png frame%03d_cam1.png --queries q.csv -o out") == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["frame_cam0.npz", "frame_cam1.npz"]
    printed = capsys.readouterr().out
    assert "3 frames of 128 × 96" in printed and "--fps" in printed
