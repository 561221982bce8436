"""The Makefile's choice of interpreter and extras, with fake interpreters that record pip's arguments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.usefixtures("project_directory")

FAKE_PYTHON = """#!/bin/sh
{guard}
case "$1 $2" in
-c*) exec {python} -S -c "import sys; sys.version_info = (3, {minor}); sys.executable = '$0'; $2" ;;
"-m venv") mkdir -p "$3/bin"; touch "$3/pyvenv.cfg"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/pip"
    printf '#!/bin/sh\\nfor word; do :; done; printf %%s "$word" > video_name' > "$3/bin/jaxtrack"
    chmod +x "$3/bin/jaxtrack" ;;
"-m pip") for word; do :; done; echo "3.{minor} $word" >> pip.log ;;
esac
"""
ALL_EXTRAS = ".[train,data,clip,gift,dev]"


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").touch()
    Path("path").mkdir()
    for command in ("make", "cat", "chmod", "cp", "dirname", "mkdir", "rm", "touch"):
        Path("path", command).symlink_to(shutil.which(command))


def add_python(command, minor, guard=""):
    Path("path", command).write_text(FAKE_PYTHON.format(python=sys.executable, minor=minor, guard=guard))
    Path("path", command).chmod(0o755)


def run_isolated(*command):
    return subprocess.run(command, env={"PATH": str(Path("path").resolve())}, capture_output=True, text=True)


def run_make(*arguments):
    return run_isolated("make", "-f", ROOT / "Makefile", *arguments)


def read_installs():
    return Path("pip.log").read_text().splitlines()


def test_demo_installs_no_extra_and_passes_the_video_name_as_text():
    add_python("python3", 15)
    name = 'Jo\'s "best" $5 clip; (1) `x` $(y) #2.mp4'
    assert run_make("demo", f"VIDEO={name}").returncode == 0
    assert Path("video_name").read_text() == name
    run_make("demo", "VIDEO=a.mp4", "EXTRAS=cuda")
    assert read_installs() == ["3.15 .", "3.15 .[cuda]"]


def test_install_rebuilds_an_environment_of_another_python_and_demo_keeps_it():
    add_python("python3", 15)
    run_make("install")
    add_python("python3.14", 14)
    run_make("demo", "VIDEO=a.mp4")
    assert read_installs() == [f"3.15 {ALL_EXTRAS}"]
    run_make("install")
    run_make("install")
    run_make("demo", "VIDEO=a.mp4", "PYTHON=python3")
    assert read_installs() == [f"3.15 {ALL_EXTRAS}", f"3.14 {ALL_EXTRAS}", "3.15 ."]


def test_install_runs_again_when_the_dependencies_change():
    add_python("python3.12", 12)
    run_make("install")
    os.utime("pyproject.toml", (2**32, 2**32))
    run_make("install")
    assert read_installs() == [f"3.12 {ALL_EXTRAS}"] * 2


def test_an_unsupported_python_is_refused_and_its_environment_is_rebuilt():
    add_python("python3", 11)
    subprocess.run(["path/python3", "-m", "venv", ".venv"], check=True)
    result = run_make("demo", "VIDEO=a.mp4")
    assert result.returncode and "Python 3.12 or newer" in result.stderr
    assert Path(".venv/pyvenv.cfg").exists()
    add_python("python3.13", 13)
    assert run_make("demo", "VIDEO=a.mp4").returncode == 0
    assert read_installs() == ["3.13 ."]


def test_a_pyenv_shim_that_fails_in_the_checkout_is_resolved_outside_it():
    add_python("python3.14", 14, guard="exit 127")
    add_python("python3", 15, guard='[ "$PWD" = / ] || exit 127')
    result = run_isolated(ROOT / "scripts/find-python")
    assert result.stdout.strip() == str(Path("path/python3").resolve())
