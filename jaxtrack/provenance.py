"""Distinguish the files that jaxtrack wrote from the user's files.

Archives, overlays, `.flo` files and JSON reports and plots are recognized by their structure.
Exports have no field for a marker that their target programs would ignore, and are often edited, so their
digests are recorded instead, as are those of other text files and images.
"""

import contextlib
import hashlib
import json
import os
import struct
import zipfile
from collections.abc import Iterable
from pathlib import Path

ARCHIVE_MEMBERS = {"format_version", "times", "model", "settings", "visible", "confidence"}
"""The arrays that both tracks files and flow files have."""
ARCHIVE_COMMENT = b"jaxtrack"
"""Marks the archives of `npz.save`. A copy that was edited and saved by NumPy lacks it."""
UNMARKED_MEMBERS = ARCHIVE_MEMBERS | {"xy", "queries", "query_point", "names", "size", "partial"}
UNMARKED_MEMBERS |= {"flow", "frames", "reference"}
"""All the arrays that version 0.1.0 wrote, without the comment."""
OVERLAY_ENCODER_OPTIONS = (b" me=dia subme=1 ", b" sliced_threads=0 ", b" bframes=0 ", b" crf=18.0 ")
"""What x264 writes into the first packet of `write_video(preset=OVERLAY_PRESET)`."""
PLOT_HEADER = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1200, 320)
"""A PNG of the size that `visualization.plots` draws."""
REPORT_KEYS = {"protocol", "data", "weights_sha256", "tracker", "subsets", "videos"}
"""The keys of `eval --json` whose values are not scores. Only `subsets` is optional."""


def is_own_output(path: Path) -> bool:
    """Return whether jaxtrack wrote the existing regular file at `path`."""
    with path.open("rb") as file:
        header = file.read(128)
    if not header:  # An empty file, such as a new temporary file, has no content to lose.
        return True
    if header.startswith(b"PK\x03\x04"):
        return _is_own_archive(path)
    if header[4:8] == b"ftyp":
        return _is_own_overlay(path)
    if header.startswith(PLOT_HEADER) and b"Software\0Matplotlib" in header:
        return True
    return _is_own_flo_pair(path) or _is_own_report(path) or _get_record_path(path).exists()


def record_output(path: Path) -> None:
    """Record the content of `path` as jaxtrack's. Without a record, replacing it later needs `force`."""
    with contextlib.suppress(OSError):  # A read-only home directory must not fail the command.
        record_path = _get_record_path(path)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.touch()


def record_if_identical(path: Path, chunks: Iterable[bytes]) -> None:
    """Record an existing file that holds exactly the `chunks` about to be written to it.

    That recognizes an output of an earlier version or another machine, and replacing it loses nothing.
    """
    with contextlib.suppress(OSError):  # `check_outputs` reports it.
        if path.is_file() and not is_own_output(path):
            with path.open("rb") as file:
                if all(file.read(len(chunk)) == chunk for chunk in chunks) and not file.read(1):
                    record_output(path)


def _get_record_path(path: Path) -> Path:
    """Return the path of an empty file named by the SHA-256 digest, which survives a move but not an edit."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    state_directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state_directory / "jaxtrack/outputs" / digest[:2] / digest


def _is_own_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            members, comment = archive.infolist(), archive.comment
    except zipfile.BadZipFile:
        return False
    names = {member.filename.removesuffix(".npy") for member in members}
    is_stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    return names >= ARCHIVE_MEMBERS and (
        comment == ARCHIVE_COMMENT or (is_stored and names <= UNMARKED_MEMBERS)
    )


def _is_own_overlay(path: Path) -> bool:
    """Return whether `path` has one stream, with an overlay's time base, color tags and encoder options."""
    import av

    try:
        with av.open(f"file:{path}", format="mp4") as container:
            if len(container.streams) != 1 or not container.streams.video:
                return False
            stream = container.streams.video[0]
            first_packet = bytes(next(container.demux(stream)))
            return (
                all(option in first_packet for option in OVERLAY_ENCODER_OPTIONS)
                and str(stream.time_base) == "1/90000"
                and stream.codec_context.colorspace == stream.codec_context.color_trc == 1
            )
    except av.FFmpegError:
        return False


def _is_own_report(path: Path) -> bool:
    """Return whether `path` has the keys of `eval --json`, or of `texture --json` with any row count."""
    if path.suffix.lower() != ".json":
        return False
    try:
        report = json.loads(path.read_bytes())
        keys = _list_non_score_keys(report)
        if keys | {"subsets", "weights_sha256"} == REPORT_KEYS:
            return True
        rows = report.values() if keys else [report]
        return all("lbp_entropy" in row and _list_non_score_keys(row) <= {"class"} for row in rows)
    except (ValueError, AttributeError, TypeError):
        return False


def _list_non_score_keys(row: dict[str, object]) -> set[str]:
    return {key for key, value in row.items() if not isinstance(value, float | None)}


def _is_own_flo_pair(path: Path) -> bool:
    """Return whether `path` is a numbered `.flo` file or its binary mask, and both have one size."""
    if not path.stem[-6:].isdigit() or path.suffix not in (".flo", ".png"):
        return False
    import cv2

    try:
        with path.with_suffix(".flo").open("rb") as file:
            magic, width, height = struct.unpack("<4sii", file.read(12))
        path.with_suffix(".png").stat()
    except (OSError, struct.error):
        return False
    mask = cv2.imread(str(path.with_suffix(".png")), cv2.IMREAD_UNCHANGED)
    return magic == b"PIEH" and mask is not None and mask.shape == (height, width) and not (mask % 255).any()
