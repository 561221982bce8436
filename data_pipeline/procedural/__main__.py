"""Write a generated clip as a video: `python -m data_pipeline.procedural clip.mp4`."""

from pathlib import Path

import numpy as np
import typer

from data_pipeline.procedural import Procedural
from jaxtrack.compilation import use_compilation_cache
from jaxtrack.io.video.writer import write_video


def main(out: Path, seed: int = 1026, frames: int = 48) -> None:
    """Write a generated clip as an MP4 file."""
    use_compilation_cache()
    source = Procedural(frames=frames, size=(384, 512), speed=(0.5, 0.5), skips=0.0, texture_seed=1000)
    write_video(out, np.asarray(source.clip(seed).frames))


if __name__ == "__main__":
    typer.run(main)
