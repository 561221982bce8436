"""The axes of a TIFF file and the location of its planes, also if the file is truncated."""

import itertools
import json
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import tifffile

from jaxtrack.config import require

DESCRIPTION_TAG = 270
DECODING_TAGS = {258, 273, 279, 320, 324, 325, 339, 347}
"""Bit depth, strip and tile locations, palette, sample format and JPEG tables."""


class TiffLayout(NamedTuple):
    keyframe: tifffile.TiffPage
    """The page that gives the shape, dtype and photometric interpretation of all planes."""
    axes: dict[str, int]
    """The sizes of the axes outside a plane that are longer than 1, by tifffile's code, slowest first."""
    pages: Sequence[Any]
    data_offset: int | None
    """The byte offset of the planes if they are uncompressed and contiguous. `pages` is then unused."""
    complete_plane_count: int
    is_truncated: bool
    are_axes_known: bool = True


def read_layout(file: tifffile.TiffFile, path: Path) -> TiffLayout:
    """Return the layout of the main image series. `path` is for error messages."""
    page_count = len(file.pages)
    if (
        _is_page_complete(file, page_count - 1)
        and _read_directory(file, file.pages[page_count - 1].offset)[1] == 0
        and DESCRIPTION_TAG not in _find_missing_tags(file, file.pages.first)
    ):
        layout = _read_series_layout(file, path)
        if math.prod(layout.axes.values()) >= (file.imagej_metadata or {}).get("images", 1):
            return layout
    return _recover_layout(file)


def find_ome_pixels(file: tifffile.TiffFile) -> ElementTree.Element | None:
    """Return the `Pixels` element of the first image in the OME-XML, if there is a well-formed one."""
    try:
        return ElementTree.fromstring(file.ome_metadata or "").find("{*}Image/{*}Pixels")
    except ElementTree.ParseError:
        return None


def _read_series_layout(file: tifffile.TiffFile, path: Path) -> TiffLayout:
    series: Any = file.series[0]
    keyframe = series.keyframe
    axes = _get_outer_axes(series.axes, series.shape, keyframe)
    pages, data_offset = series, series.dataoffset
    same_shape = [other for other in file.series if other.keyframe.shape == keyframe.shape]
    if len(same_shape) > 1:  # Pages that were appended one by one are a series each.
        require(
            axes.keys() <= set("IQ"),
            f"{path} has depth or positions as well as time ({len(same_shape)} × {series.axes}): "
            "project or split it first.",
        )
        pages, data_offset = [page for other in same_shape for page in other], None
        axes = {"I": len(pages)}
    plane_count = math.prod(axes.values())
    if data_offset is None:  # tifffile lists a plane that the metadata declares and the file lacks as None.
        complete_count = next((index for index, page in enumerate(pages) if page is None), plane_count)
    else:
        complete_count = _count_contiguous_planes(file, keyframe, data_offset, plane_count)
    return TiffLayout(keyframe, axes, pages, data_offset, complete_count, complete_count < plane_count)


def _recover_layout(file: tifffile.TiffFile) -> TiffLayout:
    """Locate the complete planes of a truncated file, whose series tifffile reports wrongly or not at all."""
    keyframe = file.pages.first
    if not _is_page_complete(file, 0):
        return TiffLayout(keyframe, {}, [], None, 0, is_truncated=True)
    axes = _parse_declared_axes(file)
    declared_count = math.prod(axes.values())
    if contiguous_count := _infer_contiguous_plane_count(file, declared_count):
        pages, data_offset = [], keyframe.dataoffsets[0]
        complete_count = _count_contiguous_planes(file, keyframe, data_offset, contiguous_count)
    else:
        indices = itertools.takewhile(lambda index: _is_page_complete(file, index), range(len(file.pages)))
        pages = [page for page in map(file.pages.get, indices) if page.shape == keyframe.shape]
        data_offset, complete_count = None, len(pages)
    # An ImageJ file has one series, so the loss of the directories that follow its planes is harmless.
    is_complete = file.is_imagej and complete_count == declared_count > 1
    are_axes_known = bool(axes)
    if len(axes) <= 1 and complete_count > declared_count:
        axes = {"I": complete_count}
    return TiffLayout(keyframe, axes, pages, data_offset, complete_count, not is_complete, are_axes_known)


def _parse_declared_axes(file: tifffile.TiffFile) -> dict[str, int]:
    """Return the outer axes that the first page's OME, ImageJ or tifffile description declares."""
    keyframe = file.pages.first
    if (pixels := find_ome_pixels(file)) is not None:
        outer_axes = pixels.attrib["DimensionOrder"][2:]  # The fastest two are X and Y.
        axes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in reversed(outer_axes)}
        axes["C"] //= keyframe.samplesperpixel
    elif metadata := file.imagej_metadata:
        keys = {"T": "frames", "Z": "slices", "C": "channels"}
        order = metadata.get("order", "czt").upper().replace("DEFAULT", "CZT")
        axes = {axis: metadata.get(keys[axis], 1) for axis in reversed(order)}
        axes = {"I": metadata.get("images", 1) // math.prod(axes.values()), **axes}
    elif (keyframe.shaped_description or "").startswith("{"):
        metadata = json.loads(keyframe.shaped_description or "")
        return _get_outer_axes(
            metadata.get("axes", "Q" * len(metadata["shape"])), metadata["shape"], keyframe
        )
    else:
        return {}
    return {axis: size for axis, size in axes.items() if size > 1}


def _get_outer_axes(codes: str, shape: Sequence[int], keyframe: tifffile.TiffPage) -> dict[str, int]:
    """Return the leading axes that enumerate pages. A repeated code, such as Q, gets a suffix."""
    axes: dict[str, int] = {}
    for index, (code, size) in enumerate(zip(codes, shape, strict=True)):
        if size > 1 and math.prod(shape[index:]) > keyframe.size:
            axes[f"{code}{index}" if code in axes else code] = size
    return axes


def _infer_contiguous_plane_count(file: tifffile.TiffFile, declared_count: int) -> int:
    """Return how many planes were written between the first directory and the second, or 0 if only one was.

    ImageJ and tifffile write an uncompressed stack that way, so a truncation removes every other directory.
    """
    page = file.pages.first
    if not page.is_final or page.offset > page.dataoffsets[0]:
        return 0
    _, next_offset = _read_directory(file, page.offset)
    plane_count, padding = divmod((next_offset or 0) - page.dataoffsets[0], page.nbytes)
    if declared_count > 1 and (next_offset == 0 or plane_count >= declared_count):
        return declared_count
    return plane_count if plane_count > 1 and padding <= 1 else 0  # A directory starts at an even offset.


def _count_contiguous_planes(
    file: tifffile.TiffFile, keyframe: tifffile.TiffPage, data_offset: int, max_count: int
) -> int:
    return min(max_count, max(0, file.filehandle.size - data_offset) // keyframe.nbytes)


def _is_page_complete(file: tifffile.TiffFile, index: int) -> bool:
    try:
        page: Any = file.pages.get(index)
    except (tifffile.TiffFileError, struct.error, IndexError, TypeError, ValueError):
        return False
    ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
    return (
        bool(ends)
        and max(ends) <= file.filehandle.size
        and not DECODING_TAGS & _find_missing_tags(file, page)
    )


def _find_missing_tags(file: tifffile.TiffFile, page: Any) -> set[int]:
    """Return the codes that the page's directory lists and tifffile dropped, as their values are missing."""
    if page.is_frame:
        return set()
    return {code for code in _read_directory(file, page.offset)[0] if code not in page.tags}


def _read_directory(file: tifffile.TiffFile, offset: int) -> tuple[list[int], int | None]:
    """Return the tag codes at `offset`, and the next directory's offset (0: none, None: lost)."""
    handle, tiff = file.filehandle, file.tiff
    handle.seek(offset)
    (tag_count,) = struct.unpack(tiff.tagnoformat, handle.read(tiff.tagnosize))
    entries = struct.iter_unpack(
        f"{tiff.byteorder}H{tiff.tagsize - 2}x", handle.read(tag_count * tiff.tagsize)
    )
    link = handle.read(tiff.offsetsize)
    next_offset = struct.unpack(tiff.offsetformat, link)[0] if len(link) == tiff.offsetsize else None
    return [code for (code,) in entries], next_offset
