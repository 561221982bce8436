import os
import sys
import tempfile

# Before JAX is imported. Subprocesses inherit these.
os.environ.update(JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1", NO_GCE_CHECK="true")
os.environ.setdefault("HF_HOME", os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))  # noqa: PTH118
CACHE = tempfile.TemporaryDirectory(prefix="jaxtrack-tests-")
os.environ["XDG_CACHE_HOME"] = os.environ["XDG_STATE_HOME"] = CACHE.name

import jaxtyping  # noqa: E402
import pytest  # noqa: E402

# Checks types and shapes at run time. The import hook of jaxtyping 0.3.11 raises TypeError on Python 3.15.
if sys.version_info < (3, 15):
    jaxtyping.install_import_hook(["jaxtrack", "data_pipeline"], "beartype.beartype")

import jaxtrack  # noqa: E402
from jaxtrack.compilation import use_compilation_cache  # noqa: E402

use_compilation_cache()


def pytest_unconfigure():
    CACHE.cleanup()


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tracker():
    """The shipped model, at a small size for speed."""
    return jaxtrack.load(size=(128, 160))
