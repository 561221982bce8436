"""The examples and links in the documentation.

A page's `python` blocks and the jaxtrack commands in its `sh` blocks are executed. Commands in `console`
blocks need downloads or take too long, so they are only parsed.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import ROOT

from data_pipeline.slide import slide
from jaxtrack.cli import main
from jaxtrack.io.tracks import Tracks
from jaxtrack.io.video.writer import write_video

RELEASE_COMMIT = "5f8de48"
"""The documentation at this commit defines the interface that must keep working."""


def list_pages(root):
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def find_code_blocks(page, language):
    pattern = rf"^ *```{language}\n(.*?)^ *```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def find_commands(page, language):
    """Return the arguments of each jaxtrack command in the page's `language` blocks."""
    script = "".join(find_code_blocks(page, language)).replace("\\\n", " ")
    lines = re.findall(r"^ *(?:\.venv/bin/)?jaxtrack (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def has_examples(page):
    return bool(find_commands(page, "sh") or find_code_blocks(page, "python"))


def assert_command_succeeds(arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(arguments)
    assert exit_info.value.code == 0, shlex.join(arguments)


def assert_console_commands_parse(root):
    commands = [command for page in list_pages(root) for command in find_commands(page, "console")]
    assert commands
    for command in commands:
        assert_command_succeeds([*command, "--help"])  # An unknown option is rejected before help is shown.


def run_examples(page, root, tracker):
    """Create the files that examples refer to in the working directory, and run those of `page`."""
    shutil.copytree(root / "experiments/configs", "experiments/configs")
    write_video("video.mp4", slide(8))
    cv2.imwrite("mask.png", np.tri(96, 128, dtype=np.uint8))
    Path("queries.csv").write_text(find_code_blocks(root / "docs/files.md", "csv")[0])
    tracker.track("video.mp4", [[0, 30, 20]]).save("tracks.npz")

    for command in find_commands(page, "sh"):
        assert_command_succeeds(command)
    source = "\n".join(find_code_blocks(page, "python"))
    exec(compile(source, page.name, "exec"), {"__name__": "__main__"})


@pytest.fixture(scope="module")
def release_root(tmp_path_factory):
    """A directory with the documentation, configs and example plug-in of `RELEASE_COMMIT`."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = ["git", "-C", str(ROOT)]
    if subprocess.run(
        [*git, "cat-file", "-e", f"{RELEASE_COMMIT}^{{commit}}"], capture_output=True
    ).returncode:
        pytest.skip(f"commit {RELEASE_COMMIT} is not in the history of this checkout")
    paths = ["README.md", "docs", "examples", "experiments/configs"]
    archive_bytes = subprocess.check_output([*git, "archive", RELEASE_COMMIT, *paths])
    root = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
        archive.extractall(root, filter="data")
    return root


@pytest.mark.parametrize("page", list(filter(has_examples, list_pages(ROOT))), ids=lambda page: page.name)
def test_examples_run(page, tracker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, ROOT, tracker)


def test_console_commands_parse():
    assert_console_commands_parse(ROOT)


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_link_targets_exist(name):
    """MkDocs checks the links of the pages under docs/."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / name).read_text())
    assert [target for target in targets if not (ROOT / target).exists()] == []


@pytest.mark.slow
def test_released_examples_run_unchanged(release_root, tracker, tmp_path_factory, monkeypatch, subtests):
    pages = list(filter(has_examples, list_pages(release_root)))
    assert len(pages) == 9
    for page in pages:
        with subtests.test(page=page.name):
            monkeypatch.chdir(tmp_path_factory.mktemp(page.stem))
            run_examples(page, release_root, tracker)


@pytest.mark.slow
def test_released_console_commands_parse(release_root):
    assert_console_commands_parse(release_root)


@pytest.mark.slow
def test_released_plugin_trains_and_tracks_unchanged(release_root, tmp_path):
    """It runs in a subprocess, because the current example plug-in registers the same names."""
    plugin_directory = release_root / "examples/plugin"
    script = (
        f"import sys; sys.path.insert(0, {str(plugin_directory)!r}); "
        "import matcher; from jaxtrack.cli import main; main(sys.argv[1:])"
    )
    write_video(tmp_path / "video.mp4", slide(8))
    for arguments in (
        ["train", plugin_directory / "matcher.toml", "--out", "run"],
        ["track", "video.mp4", "--model", "run", "--grid", "2", "-o", "tracks.npz"],
    ):
        subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)

    tracks = Tracks.load(tmp_path / "tracks.npz")
    assert tracks.model == "matcher"
    np.testing.assert_allclose(tracks.xy[-1] - tracks.xy[0], np.tile([14, 7], (4, 1)), atol=2)
