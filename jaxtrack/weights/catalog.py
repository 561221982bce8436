"""Resolves a shipped or published model's name, a run directory or a file path to a weights file."""

import atexit
import difflib
import functools
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from jaxtrack.buckets import is_in_bucket, parse_location, translate_gcs_errors
from jaxtrack.errors import InputError
from jaxtrack.weights.download import GitFile, HubFile, fetch_file

WEIGHTS_FILE_NAME = "weights.safetensors"
"""The name of the weights file in a run directory."""
DEFAULT_MODEL = "compact"
SHIPPED_MODELS = {"compact": "Causal, one frame per step. Trained on generated clips."}


class PublishedModel(NamedTuple):
    """A checkpoint that a paper's authors host."""

    summary: str
    license: str
    file: HubFile | GitFile


def _describe_cotracker(summary: str, repository: str, name: str) -> PublishedModel:
    return PublishedModel(
        summary, "CC BY-NC 4.0 (no commercial use)", HubFile(f"facebook/{repository}", name)
    )


def _describe_alltracker(summary: str, name: str) -> PublishedModel:
    return PublishedModel(summary, "MIT", HubFile("aharley/alltracker", name))


_SPOT_FILE = GitFile(
    "https://raw.githubusercontent.com/DQiaole/SPOT/6cd08ad01ecf55bb7028092cb851b6c0c19fc90e/ckpts/spot.pth",
    "8f2b47d5b31a2bbafd0f262056b1555e93547e23",
)
PUBLISHED_MODELS = {
    "cotracker2": _describe_cotracker("Joint, in windows of 8 frames.", "cotracker", "cotracker2.pth"),
    "cotracker2.1": _describe_cotracker("Joint, in windows of 16 frames.", "cotracker", "cotracker2v1.pth"),
    "cotracker3": _describe_cotracker(
        "Joint, online, in windows of 16 frames.", "cotracker3", "scaled_online.pth"
    ),
    "cotracker3_offline": _describe_cotracker(
        "Joint, over the whole video.", "cotracker3", "scaled_offline.pth"
    ),
    "cotracker3_kubric": _describe_cotracker(
        "Online, trained on Kubric only.", "cotracker3", "baseline_online.pth"
    ),
    "cotracker3_offline_kubric": _describe_cotracker(
        "Offline, trained on Kubric only.", "cotracker3", "baseline_offline.pth"
    ),
    "spot": PublishedModel("Dense and causal.", "Apache-2.0", _SPOT_FILE),
    "alltracker": _describe_alltracker("Dense, in windows of 16 frames.", "alltracker.pth"),
    "alltracker_tiny": _describe_alltracker("Dense, with a smaller encoder.", "alltracker_tiny.pth"),
}
ALIASES = {"cotracker3_online": "cotracker3", "cotracker2v1": "cotracker2.1"}
"""The names that PyTorch Hub uses for the same models."""


def find_weights(name: str | Path) -> Path:
    """Return the weights file for `name`. A published model is downloaded unless it is cached."""
    if path := find_local_weights(name):
        return path
    _, license_name, file = PUBLISHED_MODELS[_normalize_name(name)]
    print(f"{name}: the authors' {file.url}, from a project under {license_name}.", file=sys.stderr)
    return fetch_file(file, "give its path as the model: --model FILE.pth, or jaxtrack.load(path)")


def find_local_weights(name: str | Path) -> Path | None:
    """Return the weights file for `name`, or None if `name` is a published model.

    Shipped names take precedence over the user's files, which take precedence over published names.

    Raises:
        InputError: If `name` is none of these.
    """
    if name in SHIPPED_MODELS:
        return Path(__file__).with_name(f"{name}.safetensors")
    if is_in_bucket(name):
        return _copy_from_bucket(str(name))
    path = Path(name)
    for file in (path, path / WEIGHTS_FILE_NAME):
        if file.is_file():
            return file
    if isinstance(name, str) and _normalize_name(name) in PUBLISHED_MODELS:
        return None
    if path.is_dir():
        raise InputError(f"{path} holds no {WEIGHTS_FILE_NAME}: a training run writes it when it ends.")
    advice = "give a name from `jaxtrack models`, a run directory or a weights file."
    matches = difflib.get_close_matches(str(name), [*SHIPPED_MODELS, *PUBLISHED_MODELS], n=1)
    if matches and not path.suffix:
        advice = f"did you mean {matches[0]!r}?"
    raise InputError(f"There is no model {str(name)!r}: {advice}")


@functools.cache
def _copy_from_bucket(url: str) -> Path:
    """Copy a weights file to a temporary directory, which is deleted when the process exits."""
    remote, directory = parse_location(url), tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    with translate_gcs_errors(remote):
        remote = remote / WEIGHTS_FILE_NAME if remote.is_dir() else remote
        Path(directory, remote.name).write_bytes(remote.read_bytes())
    return Path(directory, remote.name)


def _normalize_name(name: str | Path) -> str:
    normalized = str(name).lower().replace("-", "_")
    return ALIASES.get(normalized, normalized)
