"""Videos with one image per frame: a user's image sequence or TIFF stack, and a data set's encoded images."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from jaxtrack.config import require
from jaxtrack.errors import DamagedError, InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.io.video.base import DEFAULT_FPS, Frame, IndexedVideo, check_frame_size
from jaxtrack.io.video.intensity import RawImage, select_sample_indices
from jaxtrack.io.video.read_options import ReadOptions
from jaxtrack.io.video.rgb_converter import create_converter
from jaxtrack.io.video.sequence_files import FFMPEG_SUFFIXES, TIFF_SUFFIXES, list_sequence_files
from jaxtrack.ops.coordinates import Size


class EncodedImageVideo(IndexedVideo):
    """A list of images that are decoded to 8 bits on demand.

    Unlike `ImageSequenceVideo`, it opens no image in advance and never rescales intensities.

    Args:
        name: The subject of error messages.
        images: Each frame's image file, or the bytes of one.
        size: The frames' (height, width). If None, it is read from the first image.
    """

    def __init__(self, name: str, images: Sequence[Path | bytes], size: Size | None = None) -> None:
        require(len(images) > 0, f"{name} has no frames.")
        self._name, self._images = name, images
        self.height, self.width = size or self._read_image(0).shape[:2]
        self.times = np.arange(len(images)) / DEFAULT_FPS

    def read_encoded(self, index: int) -> bytes:
        """Return the bytes of frame `index` without decoding them."""
        return _read_bytes(self._images[index])

    def _read_frame(self, index: int) -> Frame:
        frame = self._read_image(index)
        height, width = frame.shape[:2]
        require(
            (height, width) == (self.height, self.width),
            f"Frame {index} of {self._name} must be {self.width} × {self.height}, got {width} × {height}.",
        )
        return frame

    def _read_image(self, index: int) -> Frame:
        frame = _decode_with_opencv(self._images[index], cv2.IMREAD_COLOR_RGB)
        if frame is None:
            raise InputError(f"Frame {index} of {self._name} is not an image, or is corrupt.")
        return frame


class ImageSequenceVideo(IndexedVideo):
    """The frames of a directory, a printf pattern or a TIFF file, up to the first truncated stack."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        # tifffile is slow to import, and other kinds of video don't need it.
        from jaxtrack.io.video.tiff import TiffStack
        from jaxtrack.io.video.tiff_times import UnknownTimeUnitError

        self.path, self._options = path.absolute(), options
        files = list_sequence_files(path)
        self._open_stack = functools.lru_cache(2)(
            functools.partial(TiffStack, prefer_channels=len(files) > 1)
        )
        self._sources: list[tuple[Path, int]] = []
        """Each frame's file, and its index in that file."""
        try:
            for file in files:
                self._add_file(file)
        except DamagedError as error:
            if not self._sources:
                raise
            self.decode_error = error

        stack = self._open_stack(files[0]) if _is_tiff(files[0]) else None
        self._is_color = stack is None or stack.is_color
        try:
            self._set_times(len(self._sources), stack.read_times(len(self._sources)) if stack else None)
        except UnknownTimeUnitError as error:
            self._set_times(len(self._sources), None, reason=f"The time unit {str(error)!r} is unknown")
        self._first_image = self._read_image(0)
        self.height, self.width = self._first_image.shape[:2]
        self._converter = create_converter(path, self._read_samples(), options, is_color=self._is_color)
        self.notes += self._converter.notes

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(file for file, _ in self._sources))

    def _add_file(self, file: Path) -> None:
        with _translate_decode_errors(file, len(self._sources)):
            stack = self._open_stack(file) if _is_tiff(file) else None
        self._sources += [(file, index) for index in range(stack.frame_count if stack else 1)]
        if stack and stack.is_truncated:
            raise DamagedError(file, len(self._sources))

    def _read_frame(self, index: int) -> Frame:
        return self._converter.convert(self._read_checked_image(index))

    def _read_samples(self) -> Iterator[RawImage]:
        """Skip a corrupt frame, which raises only when it is read, so that earlier frames can be tracked."""
        yield self._first_image
        for index in select_sample_indices(range(len(self)), len(self))[1:]:
            with suppress(DamagedError):
                yield self._read_checked_image(index)

    def _read_checked_image(self, index: int) -> RawImage:
        image = self._read_image(index)
        actual, expected = map(self._describe_format, (image, self._first_image))
        require(
            actual == expected, f"{self._sources[index][0]} is {actual}, but the first frame is {expected}."
        )
        return image

    def _describe_format(self, image: RawImage) -> str:
        """Describe the size and dtype. Gray and color may be mixed, so only independent channels count."""
        has_channels = not self._is_color and np.atleast_3d(self._first_image).shape[2] > 1
        channels = f" with {np.atleast_3d(image).shape[2]} channels" if has_channels else ""
        return f"{image.shape[1]} × {image.shape[0]} {image.dtype}{channels}"

    def _read_image(self, index: int) -> RawImage:
        file, index_in_file = self._sources[index]
        with _translate_decode_errors(file, index):
            if _is_tiff(file):
                return self._open_stack(file).read_frame(index_in_file)
            if file.suffix.lower() in FFMPEG_SUFFIXES:
                from jaxtrack.io.video.display import decode_image  # Only these formats need PyAV.

                return decode_image(file)
            with Image.open(file) as header:
                check_frame_size(file, header.height, header.width)
            image = _decode_with_opencv(file, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if image is None:
                raise DamagedError(file, index)
            return image[..., ::-1] if image.ndim == 3 else image


def _read_bytes(image: Path | bytes) -> bytes:
    if isinstance(image, bytes):
        return image
    with translate_os_errors(image):
        return image.read_bytes()


def _decode_with_opencv(image: Path | bytes, flags: int) -> RawImage | None:
    """Return the pixels with their EXIF orientation applied, or None if `image` can't be decoded."""
    data = _read_bytes(image)
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags) if data else None


def _is_tiff(file: Path) -> bool:
    return file.suffix.lower() in TIFF_SUFFIXES


@contextmanager
def _translate_decode_errors(file: Path, frame_index: int) -> Iterator[None]:
    with translate_os_errors(file):
        file.open("rb").close()
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{file} is too large. {error}") from error
    except Exception as error:  # Decoders raise many types for a corrupt file.
        raise DamagedError(file, frame_index) from error
