"""End-to-end commands on typical input files, with the default model."""

import errno
import json
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from support import run_command

from data_pipeline.slide import slide, slide_truth
from jaxtrack import Tracks
from jaxtrack.inference import checkpoint
from jaxtrack.inference.tracking import TrackSink
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video

TRACK = "track --size 128x160"


@pytest.fixture(autouse=True)
def _create_inputs(chdir_tmp_path):
    write_video("clip.mp4", slide(40))
    Path("q.csv").write_text("t,x,y,name\n0,20,30,nose\n10,60,40,tail\n")


def test_batch_of_mixed_formats_continues_after_a_missing_video(capsys):
    tifffile.imwrite("stack.tif", np.uint16(100 + 15.0 * slide(12)[..., 0]))
    assert run_command(f"{TRACK} stack.tif none.mp4 clip.mp4 --queries q.csv --end 12 -o out") == 1
    assert "none.mp4" in capsys.readouterr().err and len(list(Path("out").iterdir())) == 2
    for name in ("stack", "clip"):
        xy = Tracks.load(f"out/{name}.npz").xy[:12]
        assert_allclose(xy, slide_truth([[0, 20, 30], [10, 60, 40]], 12), atol=0.5)
    assert (
        run_command(f"{TRACK} clip.mp4 a/clip.avi -o out")
        == run_command(f"{TRACK} clip.mp4 stack.tif -o one.npz")
        == 1
    )


def test_grid_covers_the_crop_on_the_start_frame_and_exports_to_csv():
    assert (
        run_command(f"{TRACK} clip.mp4 --grid 1 --start 5 --end 8 --crop 20,10,80,64 -o a.csv --render a.mp4")
        == 0
    )
    assert_allclose(
        pd.read_csv("a.csv")[["t", "x", "y"]], [[5, 59.5, 41.5], [6, 61.5, 42.5], [7, 63.5, 43.5]], atol=0.5
    )


def test_truncated_video_yields_partial_tracks_that_render(capsys):
    assert run_command(f"{TRACK} clip.mp4 --queries q.csv -o expected.npz") == 0
    Path("truncated.mp4").write_bytes(Path("clip.mp4").read_bytes()[:-2000])
    frame_count = len(open_video("truncated.mp4", partial=True))
    Path("q.csv").write_text(Path("q.csv").read_text() + "39,5,5,late\n")
    assert run_command(f"{TRACK} truncated.mp4 --queries q.csv -o t.npz") == 1 and 10 < frame_count < 39
    (line,) = capsys.readouterr().err.splitlines()
    assert f"frame {frame_count}" in line and "t.partial.npz" in line and not list(Path().glob("*t.npz*"))
    partial = Tracks.load("t.partial.npz")
    assert partial.partial and not partial.visible[:, 2].any()
    assert_array_equal(partial.xy[:, :2], Tracks.load("expected.npz").xy[:frame_count])
    assert run_command("render truncated.mp4 t.partial.npz -o o.mp4") == 0


@pytest.mark.parametrize(
    "interruption", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_rerunning_an_interrupted_command_resumes(interruption, monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    write, command = TrackSink.write, f"{TRACK} clip.mp4 --queries q.csv -o"

    def interrupt_at_frame_25(sink, output):
        if 25 in output.chunk.frames:
            raise interruption
        write(sink, output)

    with monkeypatch.context() as patch:
        patch.setattr(TrackSink, "write", interrupt_at_frame_25)
        assert run_command(f"{command} t.npz") != 0 and "run the same command" in capsys.readouterr().err
    with filelock.FileLock(".t.npz.unfinished/lock"):
        assert run_command(f"{command} t.npz") == 1 and "Another process" in capsys.readouterr().err
    assert run_command(f"{command} t.npz") == 0 and "resuming after 16 of" in capsys.readouterr().out
    assert run_command(f"{command} expected.npz") == 0 and not list(Path().glob(".*"))
    assert_array_equal(Tracks.load("t.npz").xy, Tracks.load("expected.npz").xy)


def test_added_keyframe_updates_the_tracks_file_in_place():
    assert run_command(f"{TRACK} clip.mp4 --queries q.csv -o t.npz") == 0
    before = Tracks.load("t.npz")
    Path("q.csv").write_text(Path("q.csv").read_text() + "20,30,20,nose\n")
    assert run_command(f"{TRACK} clip.mp4 --queries q.csv --previous t.npz -o t.npz") == 0
    after = Tracks.load("t.npz")
    assert_array_equal(after.xy[:, 1], before.xy[:, 1])
    assert_allclose(after.xy[[3, 25], 0], [[26, 33], [40, 25]], atol=0.5)


def test_deeplabcut_project_can_be_evaluated():
    for directory in ("project/videos", "project/labeled-data/clip"):
        Path(directory).mkdir(parents=True)
    Path("clip.mp4").rename("project/videos/clip.mp4")
    Path("project/labeled-data/clip/CollectedData_A.csv").write_text(
        "scorer,A,A\nindividuals,m,m\nbodyparts,nose,nose\ncoords,x,y\nimg02.png,24,32\nimg12.png,44,42\n"
    )
    assert run_command("eval project --size 128x160 --json s.json") == 0
    assert json.loads(Path("s.json").read_text())["AJ"] == 100
