"""Detect a video file that is shorter than its headers state. FFmpeg often reads one without an error."""

import os
import struct
from pathlib import Path
from typing import IO

TS_SYNC_BYTE = b"\x47"
TS_PACKET_SIZES = {188: 188, 192: 188, 204: 204}
"""For MPEG-TS, M2TS and DVB: the distance between sync bytes, and the bytes from one to its packet's end."""


def is_truncated(path: Path, container_format: str) -> bool:
    """Return whether the file ends before its stated length.

    The result is False for formats that state no length, such as MPEG-TS, and for unfinalized recordings.
    """
    find_end = {"mov": _find_mp4_end, "matroska": _find_matroska_end, "avi": _find_avi_end}
    if container_format not in find_end:
        return False
    with path.open("rb") as file:
        return find_end[container_format](file) > path.stat().st_size


def ends_within_ts_packet(path: Path) -> bool:
    """Return whether an MPEG-TS file ends in an incomplete packet. Trailing padding does not count."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8 * max(TS_PACKET_SIZES)))
        tail = file.read()
    is_aligned = [
        remainder == complete_size
        for stride, complete_size in TS_PACKET_SIZES.items()
        for remainder in range(1, stride + 1)
        if tail[-remainder::-stride].startswith(TS_SYNC_BYTE * 5)
    ]
    return bool(is_aligned) and not any(is_aligned)


def _find_mp4_end(file: IO[bytes]) -> int:
    """Return the end offset of the last media box. Other boxes are ignored: cameras append private data."""
    position = end = 0
    while len(header := file.read(16)) == 16:
        size, kind, long_size = struct.unpack(">I4sQ", header)
        size = long_size if size == 1 else size
        if size < 8:
            break
        position += size
        if kind in (b"mdat", b"moof"):
            end = position
        _seek_clamped(file, position)
    return end


def _find_avi_end(file: IO[bytes]) -> int:
    """Return the end offset of the last RIFF chunk. A long file has one per gigabyte."""
    end = 0
    while len(header := file.read(8)) == 8:
        kind, size = struct.unpack("<4sI", header)
        if kind != b"RIFF" or size == 0xFFFFFFFF:
            break
        end = file.seek(size, os.SEEK_CUR)
    return end


def _find_matroska_end(file: IO[bytes]) -> int:
    """Return the end offset of the segment, which follows the EBML header."""
    end = 0
    for element in (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"):
        if file.read(4) != element:
            break
        # The first set bit marks the size's length in bytes, and a size of all ones means "unknown".
        first_byte = file.read(1)
        length = 9 - int.from_bytes(first_byte).bit_length()
        all_ones = (1 << 7 * length) - 1
        size = int.from_bytes(first_byte + file.read(length - 1)) & all_ones
        if size == all_ones:
            break
        end = file.tell() + size
        _seek_clamped(file, end)
    return end


def _seek_clamped(file: IO[bytes], position: int) -> None:
    """Seek at most to the end of the file, since a corrupt size may exceed the system's maximum offset."""
    file.seek(min(position, os.fstat(file.fileno()).st_size))
