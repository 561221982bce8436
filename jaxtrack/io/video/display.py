"""Convert a decoded frame to the image that a player shows."""

import errno
import struct
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from jaxtrack.errors import InputError
from jaxtrack.io.video.decoder import open_decoder
from jaxtrack.io.video.intensity import RawImage

RESERVED_MATRIX, UNSPECIFIED_MATRIX = 3, 2
MATRIX_NAMES = {
    8: "YCgCo",
    10: "BT.2020 constant luminance",
    11: "SMPTE ST 2085",
    12: "chromaticity-derived non-constant luminance",
    13: "chromaticity-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
"""The matrix coefficients of ITU-T H.273 that FFmpeg's scaler does not convert to RGB."""


class DisplayTransform:
    """A file's crop, pixel aspect ratio, rotation and mirroring, applied in that order."""

    def __init__(
        self, path: Path, stream: av.VideoStream, first_frame: av.VideoFrame, apply_crop: bool
    ) -> None:
        self._path = path
        self._decoded_size = first_frame.height, first_frame.width
        top, bottom, left, right = _read_crop(stream, first_frame) if apply_crop else (0, 0, 0, 0)
        self.is_cropped = any((top, bottom, left, right))
        self._crop = np.s_[top : first_frame.height - bottom, left : first_frame.width - right]
        height, width = first_frame.height - top - bottom, first_frame.width - left - right
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._stretched_size = height, max(1, round(width * pixel_aspect))

        # The matrix maps (x, y) to (a x + c y, b x + d y).
        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (
            (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32, 5).tolist()
        )
        self._transpose = abs(b) > abs(a)
        self._flip_x, self._flip_y = (c < 0, b < 0) if self._transpose else (a < 0, d < 0)
        self.height, self.width = self._stretched_size[::-1] if self._transpose else self._stretched_size
        self.stored_size = (width, height) if self._transpose else (height, width)
        self.pixel_aspect = 1 / pixel_aspect if self._transpose else pixel_aspect

    def convert_frame(
        self, frame: av.VideoFrame, reformatter: VideoReformatter, pixel_format: str
    ) -> RawImage:
        """Return `frame` as displayed, in a new array.

        Each reader passes its own `reformatter`, which is not thread-safe.
        """
        size = self._decoded_size if self.is_cropped else self._stretched_size
        image = _reformat_frame(self._path, frame, reformatter, size, pixel_format)
        if self.is_cropped:
            image = cv2.resize(image[self._crop], self._stretched_size[::-1], interpolation=cv2.INTER_LINEAR)
        if self._transpose:
            image = cv2.transpose(image)
        if self._flip_x:
            image = cv2.flip(image, 1)
        if self._flip_y:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image)


def get_bit_depth(pixel_format: av.VideoFormat) -> int:
    if pixel_format.is_bayer:
        return pixel_format.bits_per_pixel
    return max(component.bits for component in pixel_format.components)


def select_full_depth_format(pixel_format: av.VideoFormat) -> str:
    """Return the gray or RGB format that holds the values of `pixel_format` without rescaling them."""
    is_gray = len(pixel_format.components) <= 2 and not pixel_format.has_palette
    bit_depth = get_bit_depth(pixel_format)
    if bit_depth <= 8:
        return "rgb24"
    is_float = bit_depth > 16 or "f16" in pixel_format.name
    return ("gray" if is_gray else "gbrp") + ("f32le" if is_float else f"{bit_depth}le")


def decode_image(path: Path) -> RawImage:
    """Return the stored pixels of an image file at their full depth."""
    with open_decoder(path) as decoder:
        frame = next(decoder.decode_from_start(0))
    pixel_format = select_full_depth_format(frame.format)
    return _reformat_frame(path, frame, VideoReformatter(), (frame.height, frame.width), pixel_format)


def _read_crop(stream: av.VideoStream, first_frame: av.VideoFrame) -> tuple[int, ...]:
    """Return the container's crop as (top, bottom, left, right). One that leaves no pixels is ignored."""
    top, bottom, left, right = crop = struct.unpack(
        "<4I", stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
    )
    return crop if top + bottom < first_frame.height and left + right < first_frame.width else (0, 0, 0, 0)


def _reformat_frame(
    path: Path, frame: av.VideoFrame, reformatter: VideoReformatter, size: tuple[int, int], pixel_format: str
) -> RawImage:
    if frame.colorspace == RESERVED_MATRIX:
        frame.colorspace = UNSPECIFIED_MATRIX
    try:
        image: np.ndarray = reformatter.reformat(
            frame, size[1], size[0], pixel_format, threads=1
        ).to_ndarray()
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        name = MATRIX_NAMES.get(frame.colorspace)
        cause = (
            f"the {name} color matrix" if name else f"the color encoding of its {frame.format.name} pixels"
        )
        raise InputError(
            f"{path} can't be converted to RGB, as {cause} is not supported: re-encode it as BT.709 or RGB."
        ) from error
    # Without a conversion, the array shares memory that the decoder may still use.
    return image.copy() if frame.format.name == pixel_format else image
