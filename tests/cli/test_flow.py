"""`jaxtrack flow`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import TINY_MODELS, DenseShiftModel, ShiftModel, make_random_params, make_shift_clip, run_command

from data_pipeline.slide import slide
from jaxtrack import Tracker
from jaxtrack.inference import checkpoint
from jaxtrack.inference.flow import FlowGrid
from jaxtrack.io.flow import read_flo
from jaxtrack.io.video import open_video
from jaxtrack.io.video.writer import write_video
from jaxtrack.weights.native import save_weights

FLOW = "flow clip.mp4 --size 128x160"


@pytest.fixture(autouse=True)
def _create_clip(chdir_tmp_path):
    write_video("clip.mp4", slide(4))


def test_flow_is_written_and_rendered():
    assert run_command(f"{FLOW} --reference 1 -o out/flow.npz --render wheel.mp4") == 0
    saved = np.load("out/flow.npz")
    assert saved["flow"][:, 48, 64] == pytest.approx(np.outer([-1, 0, 1, 2], [2, 1]), abs=0.3)
    assert (saved["reference"], saved["model"]) == (1, "compact")
    before, reference, _, after = (image[48, 64].astype(int) for image in open_video("wheel.mp4").frames())
    assert reference.min() > 245
    assert (before.argmin(), after.argmin()) == (0, 2)  # Blue toward the upper left, orange away from it.


def test_dense_model_with_settings_writes_a_directory():
    save_weights("tiny", TINY_MODELS["spot"], make_random_params(TINY_MODELS["spot"]))
    assert (
        run_command(
            "flow clip.mp4 --model tiny --set splat=sum --set visible-threshold=.5 --set sensory=False -o a"
        )
        == 0
    )
    assert len(list(Path("a").iterdir())) == 4
    settings = json.loads(np.load("a/000003.npz")["settings"].item())
    assert (settings["splat"], settings["visible_threshold"], settings["sensory"]) == ("sum", 0.5, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o a.npz --reference 4", "no frame 4"),
        ("-o a.npz --start 2 --reference 1", "2 to 3, got 1"),
        ("-o a.npz --crop 100,0,64,64", "within the frame"),
        ("-o a.exr", "must end in .npz"),
        ("-o old", "already holds"),
        ("-o a.npz --render clip.mp4", "would overwrite the input"),
        ("-o a.npz --set iterations", "KEY=VALUE"),
        ("-o a.npz --set size=1", "--size"),
        ("-o a.npz --set backwards=false", "did you mean 'backward'"),
        ("-o a.npz --model cotracker3", "--model FILE.pth"),
    ],
)
def test_invalid_input_gives_one_error(options, message, capsys):
    Path("old").mkdir()
    Path("old/000007.npz").touch()
    assert run_command(f"{FLOW} {options}") == 1
    assert message in capsys.readouterr().err.partition("error:")[2]
    assert not Path("a.npz").exists()


@pytest.fixture
def run_interrupted(monkeypatch):
    """Use exact models and write `plates`. Return a function that runs a command until it reaches a frame."""
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_RATIO", 0)
    models = {"sparse": ShiftModel(), "dense": DenseShiftModel()}
    monkeypatch.setattr("jaxtrack.cli.flow.find_local_weights", lambda name: None)
    monkeypatch.setattr(
        "jaxtrack.cli.flow.create_tracker_loader",
        lambda name, *_: lambda: Tracker(models[name], models[name].init(None)),
    )
    Path("plates").mkdir()
    for index, frame in enumerate(make_shift_clip(60)[0]):
        cv2.imwrite(f"plates/shot.{index:06}.png", frame)

    def run_until(command, last_frame):
        create_field = FlowGrid.create_field

        def interrupt_at_frame(grid, frame, *values):
            if frame == last_frame:
                raise KeyboardInterrupt
            return create_field(grid, frame, *values)

        with monkeypatch.context() as patch:
            patch.setattr(FlowGrid, "create_field", interrupt_at_frame)
            assert run_command(command) != 0

    return run_until


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*.*")}


@pytest.mark.parametrize(("name", "model"), [("f.npz", "dense"), ("f", "sparse"), ("f.flo", "dense")])
def test_an_interrupted_flow_resumes_to_identical_files(name, model, run_interrupted, capsys):
    command = f"flow plates --model {model} --reference 30 -o"
    run_interrupted(f"{command} resumed/{name}", 55)
    assert run_command(f"export resumed/{name} -o exported.flo") == 1 and not list(Path().glob("exported*"))
    run_interrupted(f"{command} resumed/{name}", 5)
    assert run_command(f"{command} resumed/{name}") == 0
    counts = [int(line.split()[2]) for line in capsys.readouterr().out.splitlines() if "resuming" in line]
    assert 0 < counts[0] <= 25 and 30 < counts[1] <= 54
    assert run_command(f"{command} expected/{name}") == 0
    assert read_files("resumed") == read_files("expected")


@pytest.mark.parametrize("name", ["f.npz", "f", "f.flo"])
def test_range_and_crop_resume_export_and_render(name, run_interrupted):
    command = "flow plates --model dense --start 10 --end 50 --crop 2,0,4,8 -o"
    run_interrupted(f"{command} resumed/{name}", 45)
    assert run_command(f"{command} resumed/{name}") == 0
    assert run_command(f"{command} expected/{name} --render flow.mp4") == 0
    assert read_files("resumed") == read_files("expected")
    assert len(open_video("flow.mp4")) == 40
    if name != "f.flo":
        assert run_command(f"export expected/{name} -o expected/f.flo") == 0
    assert sorted(path.name for path in Path("expected").glob("*.flo")) == [
        f"f.{t:06}.flo" for t in range(10, 50)
    ]
    field = read_flo(Path("expected/f.flo"), 49)
    shifts = np.array([frame[0, 0, :2] for frame in open_video("plates").frames()], float)
    assert field.flow[0, 2] == pytest.approx((shifts[49] - shifts[10]) * (0.5, 1) * 1.05, abs=1e-3)
    assert field.visible[0].tolist() == [False] * 2 + [True] * 4 + [False] * 2
    assert np.isnan(field.flow[~field.visible]).all()


def test_frames_that_changed_since_the_checkpoint_are_written_again(run_interrupted):
    command = "flow plates --model dense -o"
    run_interrupted(f"{command} resumed/f.flo", 40)
    run_interrupted(f"{command} resumed/f.flo --reference 1", 5)
    assert len(list(Path("resumed").glob("*.flo"))) == 4
    assert run_command(f"{command} resumed/f.flo") == 0 and run_command(f"{command} expected/f.flo") == 0
    assert read_files("resumed") == read_files("expected")


def test_a_directory_of_another_job_is_replaced_only_with_force(run_interrupted, capsys):
    assert (
        run_command("flow plates --model dense -o f") == 0
        and run_command("flow plates --model dense -o f") == 0
    )
    before = read_files("f")
    assert run_command("flow clip.mp4 --model dense -o f") == 1 and "--force" in capsys.readouterr().err
    assert read_files("f") == before
    assert run_command("flow clip.mp4 --model dense -o f --force --fps 10") == 0
    assert len(read_files("f")) == 4 and np.load("f/000003.npz")["times"] == pytest.approx([0.3])


def test_masks_never_replace_the_users_images(run_interrupted):
    Path("other").mkdir()
    shutil.copy("plates/shot.000041.png", "other")
    before = read_files("plates"), read_files("other")
    assert run_command("flow plates --model dense -o plates/shot.flo --force") == 1
    assert run_command("flow plates --model dense -o other/shot.flo") == 1
    assert (
        run_command("flow plates --model dense -o f.npz") == 0
        and run_command("export f.npz -o other/shot.flo") == 1
    )
    assert (read_files("plates"), read_files("other")) == before
