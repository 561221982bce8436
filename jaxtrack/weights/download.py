"""Cached downloads of published files. Nothing is downloaded unless the user names such a file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import get_cache_directory, write_atomically

DOWNLOAD_TIMEOUT_SECONDS = 30
"""The timeout of each blocking socket operation, not of the whole download."""


@dataclass(frozen=True)
class HubFile:
    """A file on the main branch of a Hugging Face repository, stored in `huggingface_hub`'s cache."""

    repository: str
    name: str

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/main/{self.name}"

    def fetch(self) -> Path:
        import huggingface_hub as hub

        cached = hub.try_to_load_from_cache(self.repository, self.name)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(self.repository, self.name))


@dataclass(frozen=True)
class GitFile:
    """A file at one commit of a Git repository, verified against its blob hash."""

    url: str
    blob_hash: str

    def fetch(self) -> Path:
        path = get_cache_directory() / "weights" / f"{self.blob_hash}.pth"
        if not path.is_file():
            import urllib.request  # Deferred, to keep it out of the start-up time of other commands.

            with urllib.request.urlopen(self.url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
                data = response.read()
            actual_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            require(
                actual_hash == self.blob_hash, f"its blob hash is {actual_hash}, expected {self.blob_hash}"
            )
            get_cache_directory().mkdir(
                mode=0o700, parents=True, exist_ok=True
            )  # It also holds compiled code.
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
        return path


def fetch_file(file: HubFile | GitFile, advice: str) -> Path:
    """Return the local path of `file`. If the download fails, `advice` explains how to pass a local copy."""
    try:
        return file.fetch()
    except Exception as error:  # Each HTTP library has errors of its own.
        reason = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise InputError(f"Can't download {file.url} ({reason}): fetch it yourself, and {advice}.") from error
