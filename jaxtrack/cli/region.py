"""The options with which `track` and `flow` select a part of a video."""

import re
from typing import Annotated

from typer import Option

from jaxtrack.config import require
from jaxtrack.ops.coordinates import Crop

Start = Annotated[int, Option("--start", help="The index of the first frame to track.")]
End = Annotated[int | None, Option("--end", help="Stop before this frame index.", show_default="all frames")]
CropOption = Annotated[
    str | None,
    Option(
        "--crop",
        metavar="X,Y,W,H",
        help="The model sees only this rectangle. Results are still in the whole frame's pixels.",
        show_default="the whole frame",
    ),
]


def parse_crop(text: str | None) -> Crop | None:
    if text is None:
        return None
    require(
        bool(re.fullmatch(r"\s*[0-9]{1,9}(\s*[,: ]\s*[0-9]{1,9}){3}\s*", text)),
        f"--crop must be x,y,width,height in whole pixels, as in 100,50,640,480, got {text!r}.",
    )
    left, top, width, height = map(int, re.findall("[0-9]+", text))
    return left, top, width, height
