import os
import zipfile

import numpy as np
import pytest
from support import ROOT, run_command, run_python

import jaxtrack
from data_pipeline.slide import slide
from jaxtrack.io.video.writer import write_video


def test_wheel_tracks_a_clip_outside_the_checkout(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {
            "jaxtrack",
            "data_pipeline",
        }
        assert any(name.endswith("licenses/NOTICE") for name in wheel.namelist())
        assert "jaxtrack/py.typed" in wheel.namelist()
        assert f"jaxtrack-{jaxtrack.__version__}.dist-info/METADATA" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    write_video(tmp_path / "clip.mp4", slide(3))

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True}
    assert str(tmp_path) in run_python("-c", "import jaxtrack; print(jaxtrack.__file__)", **options).stdout
    run_python("-m", "jaxtrack", "track", "clip.mp4", "--grid", "1", "-o", "tracks.npz", **options)
    np.testing.assert_allclose(np.load(tmp_path / "tracks.npz")["xy"][-1], [[67.5, 49.5]], atol=0.5)


def test_the_version_is_printed(capsys):
    assert run_command("--version") == 0
    assert capsys.readouterr().out == f"jaxtrack {jaxtrack.__version__}\n"


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("orbax", "train", f"train {ROOT}/experiments/configs/smoke.toml --out run"),
        ("tensorboardX", "train", f"train {ROOT}/experiments/configs/smoke.toml --out run"),
        ("etils", "gcs", "eval gs://bucket/data"),
        ("tensorflow", "data", "shards procedural out --videos 1"),
    ],
)
def test_missing_extra_is_reported_on_one_line(module, extra, command, tmp_path):
    script = f"import sys; sys.modules[{module!r}] = None; from jaxtrack.cli import main; main()"
    result = run_python("-c", script, *command.split(), cwd=tmp_path, env=os.environ | {"PYTHONPATH": ROOT})
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and f"extra `{extra}`" in line
    assert not list(tmp_path.iterdir())
