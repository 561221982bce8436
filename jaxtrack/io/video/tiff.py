"""The frames of a TIFF file: one image, a stack of pages, or a hyperstack with channels."""

import math
import threading
import weakref
from pathlib import Path

import numpy as np
import tifffile
from jaxtyping import Float64

from jaxtrack.config import require
from jaxtrack.io.video.base import check_frame_size
from jaxtrack.io.video.intensity import RawImage
from jaxtrack.io.video.tiff_layout import read_layout
from jaxtrack.io.video.tiff_times import read_times

MAX_CHANNEL_COUNT = 8
ALPHA_SAMPLES = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
GRAY_PHOTOMETRICS = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)


class TiffStack:
    """The complete frames of a file. `is_truncated` tells whether it should have more.

    tifffile labels the pages of a plain stack as channels by default, so a channel axis that is the only
    axis is read as time. With `prefer_channels`, one of up to `MAX_CHANNEL_COUNT` is a single frame.
    """

    def __init__(self, path: Path, *, prefer_channels: bool) -> None:
        self._file = tifffile.TiffFile(path, _multifile=False)
        weakref.finalize(self, self._file.close)
        self._path, self._lock = path, threading.Lock()
        self._layout = layout = read_layout(self._file, path)
        check_frame_size(path, layout.keyframe.imagelength, layout.keyframe.imagewidth)

        axes = layout.axes
        has_channels = "C" in axes and (len(axes) > 1 or (prefer_channels and axes["C"] <= MAX_CHANNEL_COUNT))
        max_axis_count = 2 if has_channels else 1
        require(
            len(axes) <= max_axis_count,
            f"{path} has depth or positions as well as time (axis sizes {axes}): project or split it first.",
        )
        planes = np.arange(math.prod(axes.values())).reshape(list(axes.values()))
        if has_channels:
            planes = np.moveaxis(planes, list(axes).index("C"), -1)
        planes = planes.reshape(-1, axes["C"] if has_channels else 1)
        self._plane_indices = planes[planes.max(axis=1) < layout.complete_plane_count]
        self.frame_count = len(self._plane_indices)
        self.is_truncated = layout.is_truncated
        self.is_color = not (
            has_channels or self._file.is_lsm or layout.keyframe.photometric in GRAY_PHOTOMETRICS
        )
        require(
            layout.are_axes_known or not self._has_interleaved_pages(),
            f"{path} is truncated and has no description of its axes, and its pages appear to alternate "
            "between channels or depths: restore the complete file.",
        )

    def read_frame(self, index: int) -> RawImage:
        with self._lock:
            planes = [self._read_plane(plane_index) for plane_index in self._plane_indices[index].tolist()]
        if len(planes) > 1:
            return np.dstack(planes)
        page = self._layout.keyframe
        if (
            page.photometric == tifffile.PHOTOMETRIC.PALETTE
            and page.colormap is not None
            and page.dtype == "u1"
        ):
            return (page.colormap.T >> 8).astype(np.uint8)[planes[0]]
        return planes[0]

    def read_times(self, frame_count: int) -> Float64[np.ndarray, " T"] | None:
        """Return the times of a recording of `frame_count` frames that starts with this file, if stated."""
        with self._lock:
            return read_times(self._file, frame_count)

    def _read_plane(self, index: int) -> RawImage:
        page, data_offset = self._layout.keyframe, self._layout.data_offset
        dtype = np.dtype(page.dtype)
        if data_offset is None:
            values = self._layout.pages[index].asarray()
        else:  # Past 4 GB, ImageJ lists only the first page.
            stored_dtype = dtype.newbyteorder(self._file.byteorder)
            values = np.fromfile(
                self._path, stored_dtype, page.size, offset=data_offset + index * page.nbytes
            )
        values = values.reshape(page.shape).astype(dtype, copy=False)
        if page.axes[0] == "S":
            values = np.moveaxis(values, 0, -1)
        if page.samplesperpixel == 2 and page.extrasamples and page.extrasamples[0] in ALPHA_SAMPLES:
            values = values[..., 0]
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and dtype.kind in "ub"
        return ~values if is_inverted else values

    def _has_interleaved_pages(self) -> bool:
        """Return whether the first pages differ less from a later page than from the next one."""
        indices = range(min(self.frame_count, 4 * MAX_CHANNEL_COUNT))
        if len(indices) < 3:
            return False
        stride = math.ceil(self._layout.keyframe.imagewidth / 128)
        pages = np.stack([self.read_frame(index)[::stride, ::stride].astype(np.float32) for index in indices])
        lags = range(1, len(pages) // 2 + 2)
        differences = [abs(pages[lag:] - pages[:-lag]).mean() for lag in lags]
        return bool(min(differences[1:]) < 0.7 * differences[0])
