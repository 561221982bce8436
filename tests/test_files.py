import os
from pathlib import Path

import pytest

from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, write_atomically


@pytest.fixture
def video(tmp_path):
    path = tmp_path / "video.mp4"
    path.write_text("original")
    return path


def test_output_appears_only_after_the_write_completes(tmp_path):
    path = tmp_path / "new" / "tracks.npz"
    with write_atomically(path) as temporary:
        temporary.write_text("complete")
        assert (temporary.parent, temporary.suffix) == (path.parent, ".npz")
        assert not path.exists()
    assert path.read_text() == "complete"
    assert list(path.parent.iterdir()) == [path]


def test_interrupted_write_keeps_the_old_file_and_removes_the_temporary_one(video):
    with pytest.raises(KeyboardInterrupt), write_atomically(video) as temporary:
        temporary.write_text("incomplete")
        raise KeyboardInterrupt
    assert video.read_text() == "original"
    assert list(video.parent.iterdir()) == [video]


def test_output_has_default_permissions(tmp_path, video):
    with write_atomically(tmp_path / "out") as temporary:
        temporary.write_text("")
    assert (tmp_path / "out").stat().st_mode == video.stat().st_mode


def test_writing_to_a_symlink_replaces_its_target(tmp_path, video):
    link = tmp_path / "link"
    link.symlink_to(video)
    with write_atomically(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert video.read_text() == "new"


@pytest.mark.parametrize(
    "name", ["video.mp4", "missing/../video.mp4", "symlink", "hardlink", "alias/video.mp4"]
)
def test_input_is_recognized_through_links_and_relative_paths(tmp_path, video, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("symlink").symlink_to(video)
    Path("hardlink").hardlink_to(video)
    Path("alias").symlink_to(tmp_path)
    with pytest.raises(InputError, match="would overwrite the input"):
        check_outputs([Path(name)], [video])
    assert video.read_text() == "original"


def test_two_outputs_cannot_share_a_file(tmp_path):
    with pytest.raises(InputError, match="would overwrite the output"):
        check_outputs([tmp_path / "a/out", tmp_path / "a/b/../out"], [])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".", "a directory"),
        ("video.mp4/out", "not a directory"),
        ("pipe", "not a regular file"),
        ("x" * 300, "too long"),
    ],
    ids=["directory", "under a file", "pipe", "long name"],
)
def test_output_that_cannot_be_written_is_rejected(tmp_path, video, name, cause):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=cause):
        check_outputs([tmp_path / name], [])


def test_output_directories_are_created(tmp_path, video):
    check_outputs([tmp_path / "a/b/tracks.npz", tmp_path / "overlay.mp4"], [video, tmp_path / "missing.csv"])
    assert list((tmp_path / "a/b").iterdir()) == []
