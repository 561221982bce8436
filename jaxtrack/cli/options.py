"""Options and parsers that several commands share."""

import contextlib
import functools
import gc
import re
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, BadParameter, Option

import jaxtrack
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.io.video.read_options import parse_read_options
from jaxtrack.io.video.sequence_files import is_pattern
from jaxtrack.io.video.sequence_order import PLACEHOLDER


class ValueRange(NamedTuple):
    low: float
    high: float


def _parse_intensity_range(text: str) -> ValueRange:
    try:
        low, high = map(float, re.split(r"\s*[,:]\s*|\s+", text.strip()))
    except ValueError as error:
        raise BadParameter(f"Expected LOW,HIGH, as in 100,600, got {text!r}.") from error
    return ValueRange(low, high)


VIDEO_HELP = "A video file, a TIFF stack, a directory of images, or a pattern such as shot.%04d.png."
VideoPath = Annotated[Path, Argument(help=VIDEO_HELP, metavar="VIDEO")]
Fps = Annotated[float | None, Option("--fps", help="The video's frame rate.", show_default="the file's")]
Channel = Annotated[
    int | None, Option("--channel", help="Read only this channel, counting from 0.", show_default="all")
]
IntensityRange = Annotated[
    ValueRange | None,
    Option(
        "--intensity-range",
        parser=_parse_intensity_range,
        metavar="LOW,HIGH",
        help="The stored values that become black and white.",
        show_default="estimated",
    ),
]
Force = Annotated[bool, Option("--force", help="Replace existing files that jaxtrack did not write.")]
ModelName = Annotated[
    str,
    Option(help="A name from `jaxtrack models`, a training run's directory, a weights file or a .pth file."),
]
ModelSize = Annotated[
    str | None,
    Option(metavar="HxW", help="Resize frames to this model input size.", show_default="the model's"),
]
PrecisionName = Annotated[
    str | None,
    Option(
        metavar="float32|bfloat16",
        help="The model's compute precision.",
        show_default="the faster one for this model and device",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting, as in support_grid=0. May be repeated."),
]


def create_tracker_loader(
    model: str,
    size: str | None,
    precision: str | None,
    settings: list[str] | None,
) -> Callable[[], Any]:
    """Parse the model options, and return a function that loads the `Tracker`.

    Loading is slow, so a command validates its other input first.
    """
    arguments = parse_tracker_settings(size, precision, settings)
    return lambda: _import_load_function()(model, **arguments)


def parse_tracker_settings(
    size: str | None, precision: str | None, settings: list[str] | None
) -> dict[str, Any]:
    """Convert --size, --precision and --set to keyword arguments of `jaxtrack.load`."""
    arguments: dict[str, Any] = {"precision": precision}
    if size is not None:
        arguments["size"] = _parse_size(size)
    for key, value in parse_settings(settings).items():
        require(key not in ("model", "size", "precision"), f"--set can't change {key}: use --{key}.")
        arguments[key] = value
    return arguments


def collect_read_options(
    fps: float | None, channel: int | None, intensity_range: ValueRange | None
) -> dict[str, Any]:
    """Validate the options, and return those that were given as arguments of `open_video`."""
    return parse_read_options(fps, channel, intensity_range).to_dict()


def get_video_name(path: Path) -> str:
    """Return a directory's name, a file's stem, or a pattern's stem without its placeholder."""
    if path.is_dir():
        return path.absolute().name
    if not is_pattern(path):
        return path.stem
    name = re.sub(rf"[._ -]*{PLACEHOLDER.pattern}", "", path.stem).lstrip("._ -")
    return name or path.absolute().parent.name


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    return dict(map(_parse_setting, settings or []))


def check_suffix(path: Path | None, suffix: str) -> None:
    require(path is None or path.suffix.lower() == suffix, f"The name {path} must end in {suffix}.")


def print_error(error: BaseException) -> None:
    """Print `error` and its notes to standard error, on one line."""
    text = str(error) or "Stopped."
    for note in getattr(error, "__notes__", []):
        text = f"{text.removesuffix('.')}. {note}"
    sys.stderr.write(" ".join(["error:", *text.splitlines()]) + "\n")


@functools.cache
def _import_load_function() -> Callable[..., Any]:
    """Import JAX and exclude its objects from garbage collection, which would take 20% of start-up time."""
    gc.disable()
    try:
        return jaxtrack.load
    finally:
        gc.freeze()
        gc.enable()


def _parse_size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)):
        raise InputError(f"--size must be HEIGHTxWIDTH, as in 384x512, got {text!r}.")
    return int(sides[1]), int(sides[2])


def _parse_setting(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. VALUE is TOML, with `True` and `.5` also accepted, or else an unquoted string."""
    key, separator, value = (part.strip() for part in text.partition("="))
    require(bool(key and separator), f"--set must be KEY=VALUE, as in support_grid=0, got {text!r}.")
    key = key.replace("-", "_")
    for candidate in (value, re.sub(r"^\.", "0.", value.lower())):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return key, tomllib.loads(f"value = {candidate}")["value"]
    return key, value
