"""Find the files of an image sequence, from a directory, a printf pattern or one of its members."""

import collections
import re
from pathlib import Path

from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.io.video.sequence_order import PLACEHOLDER, infer_pattern, match_pattern, sort_and_check_frames

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".lsm", ".stk")
OPENCV_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2", ".pgm", ".ppm")
FFMPEG_SUFFIXES = (".exr", ".dpx", ".tga", ".sgi")
"""Ignored in a directory that also has other images: there they are usually depth or motion passes."""
IMAGE_SUFFIXES = (*OPENCV_SUFFIXES, *TIFF_SUFFIXES, *FFMPEG_SUFFIXES)
MAX_THUMBNAIL_COUNT = 3
UNSUPPORTED_SUFFIXES = re.compile(
    r"\.(ari|arw|avif|cin|cr2|cr3|dcm|dng|fits?|gif|hdr|hei[cf]|j2[ck]|jxl|nef|orf|pbm|pfm|psd|raf|raw|rw2)"
)


def is_pattern(path: Path) -> bool:
    """Return whether the file name has a printf placeholder and is not the name of an existing file."""
    with translate_os_errors(path):
        return PLACEHOLDER.search(path.name) is not None and not path.exists()


def list_sequence_files(path: Path) -> list[Path]:
    """Return the images of a directory or a printf pattern in frame order, or the one file `path`."""
    if path.is_dir():
        return sort_and_check_frames(_select_images(path, _list_files(path)))
    if not is_pattern(path):
        return [path]
    require(
        len(PLACEHOLDER.findall(path.name)) == 1,
        f"The pattern {path} must have exactly one placeholder, such as %04d, for the frame number.",
    )
    require(
        path.suffix.lower() in IMAGE_SUFFIXES,
        f"The pattern {path} must end in an image suffix ({', '.join(IMAGE_SUFFIXES)}), got {path.suffix!r}.",
    )
    files = match_pattern(path.name, _list_files(path.parent))
    require(bool(files), f"No file matches the pattern {path}.")
    return sort_and_check_frames(files)


def describe_enclosing_sequence(file: Path) -> tuple[str, ...]:
    """Return a note that names the sequence to which the single image `file` seems to belong, if any."""
    if file.suffix.lower() not in IMAGE_SUFFIXES:
        return ()
    try:
        pattern, match_count = infer_pattern(file, _list_files(file.parent))
    except InputError:  # A file can be readable in a directory that can't be listed.
        return ()
    note = f"{file.name} is one image of a sequence of {match_count}: to read them all, pass {pattern}."
    return (note,) if match_count > 1 else ()


def _list_files(directory: Path) -> list[Path]:
    with translate_os_errors(directory):
        return sorted(
            file for file in directory.iterdir() if not file.name.startswith(".") and not file.is_dir()
        )


def _select_images(directory: Path, files: list[Path]) -> list[Path]:
    """Return the images among `files`, unless they are the thumbnails of a sequence in another format."""
    images = [file for file in files if file.suffix.lower() in (*OPENCV_SUFFIXES, *TIFF_SUFFIXES)]
    images = images or [file for file in files if file.suffix.lower() in FFMPEG_SUFFIXES]
    suffix_counts = collections.Counter(file.suffix.lower() for file in set(files) - set(images))
    for suffix, count in suffix_counts.most_common():
        is_outnumbered = len(images) <= MAX_THUMBNAIL_COUNT and count >= 2 * len(images)
        if is_outnumbered and (suffix in FFMPEG_SUFFIXES or UNSUPPORTED_SUFFIXES.fullmatch(suffix)):
            example = next(file for file in files if file.suffix.lower() == suffix)
            pattern, _ = infer_pattern(example, files)
            remedy = (
                f"to read the sequence, pass {pattern}"
                if suffix in FFMPEG_SUFFIXES
                else f"{suffix} is not supported, so convert {pattern} to PNG or TIFF"
            )
            others = f" beside {images[0].name}" if images else ""
            raise InputError(f"{directory} has {count} {suffix} files{others}: {remedy}.")
    require(bool(images), f"{directory} is a directory with no images ({', '.join(IMAGE_SUFFIXES)}).")
    return images
