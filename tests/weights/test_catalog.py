"""Resolving model names. Hugging Face is offline, and the only server is a local one."""

import functools
import http.server
import threading

import huggingface_hub.constants
import pytest

from jaxtrack import InputError
from jaxtrack.weights.catalog import PUBLISHED_MODELS, WEIGHTS_FILE_NAME, find_local_weights, find_weights
from jaxtrack.weights.download import GitFile

HELLO_BLOB_HASH = "ce013625030ba8dba906f756967f9e9ca394464a"
"""`echo hello | git hash-object --stdin`"""


@pytest.fixture(autouse=True)
def use_empty_caches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def served_path(tmp_path, monkeypatch):
    """A path whose content a local server provides in place of SPOT's published file."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        file = GitFile(f"http://127.0.0.1:{server.server_port}/served.pth", HELLO_BLOB_HASH)
        monkeypatch.setitem(PUBLISHED_MODELS, "spot", PUBLISHED_MODELS["spot"]._replace(file=file))
        yield tmp_path / "served.pth"
        server.shutdown()


def test_a_file_is_downloaded_once_and_its_license_is_printed(served_path, capsys):
    served_path.write_text("hello\n")
    path = find_weights("spot")
    served_path.unlink()
    assert find_weights("spot") == path
    assert path.read_text() == "hello\n"
    assert "Apache-2.0" in capsys.readouterr().err


@pytest.mark.parametrize(("content", "reason"), [(None, "404"), ("hell", f"expected {HELLO_BLOB_HASH}")])
def test_a_failed_download_leaves_no_file_and_gives_advice(served_path, content, reason, tmp_path):
    if content:
        served_path.write_text(content)
    with pytest.raises(InputError, match=rf"served\.pth .*{reason}.* --model FILE\.pth"):
        find_weights("spot")
    assert not list(tmp_path.glob("cache/**/*.pth"))


@pytest.mark.parametrize("name", ["cotracker3", "cotracker3_online", "CoTracker3-online"])
def test_the_hugging_face_cache_is_used(name, tmp_path, capsys):
    with pytest.raises(
        InputError, match=r"facebook/cotracker3/resolve/main/scaled_online\.pth .* --model FILE"
    ):
        find_weights(name)
    repository = tmp_path / "hub/models--facebook--cotracker3"
    for file, text in {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/scaled_online.pth": "weights"}.items():
        (repository / file).parent.mkdir(parents=True)
        (repository / file).write_text(text)
    assert find_weights(name).read_text() == "weights"
    assert "CC BY-NC 4.0" in capsys.readouterr().err


def test_only_a_run_directory_takes_precedence_over_a_published_name(tmp_path):
    (tmp_path / "spot").mkdir()
    assert find_local_weights("spot") is None
    (tmp_path / "spot" / WEIGHTS_FILE_NAME).touch()
    assert find_local_weights("spot").samefile(tmp_path / "spot" / WEIGHTS_FILE_NAME)


def test_a_misspelled_name_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'alltracker'"):
        find_weights("altracker")
