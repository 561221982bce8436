"""`jaxtrack compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxtrack.cli.options import (
    Channel,
    Force,
    IntensityRange,
    ModelSize,
    PrecisionName,
    collect_read_options,
    create_tracker_loader,
)
from jaxtrack.config import require
from jaxtrack.files import check_outputs


def compare(
    data: Annotated[str, Argument(help="A labeled dataset, as for eval.", metavar="DATA")],
    models: Annotated[list[str], Argument(help="The models to draw, one per row.", metavar="MODEL...")],
    output_path: Annotated[Path, Option("--out", "-o", help="The .png or .jpg file to write.")],
    video_name: Annotated[
        str | None, Option("--video", help="The name of the video to draw.", show_default="the first")
    ] = None,
    panel_count: Annotated[int, Option("--frames", min=2, max=32, help="The number of frames per row.")] = 4,
    tolerance: Annotated[
        float,
        Option(min=0, help="The maximum correct error, as a fraction of the true points' bounding box."),
    ] = 0.1,
    size: ModelSize = None,
    precision: PrecisionName = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Draw models' tracks against the ground truth: circles where correct, and crosses where not.

    Example: jaxtrack compare my_clips compact runs/mine --video kitchen -o kitchen.png
    """
    import numpy as np

    from jaxtrack.evaluation.comparison import compare_tracks, select_video_queries
    from jaxtrack.evaluation.predictors import TrackerPredictor
    from jaxtrack.evaluation.scoring import open_evaluation_dataset
    from jaxtrack.visualization.drawing import draw_caption, save_image

    is_image = output_path.suffix.lower() in (".png", ".jpg", ".jpeg")
    require(is_image, f"--out must end in .png or .jpg, got {output_path}.")
    loaders = [create_tracker_loader(model, size, precision, None) for model in models]
    check_outputs([output_path], [], force=force, data_directories=[Path(data)])
    read_options = collect_read_options(None, channel, intensity_range)
    queries = select_video_queries(open_evaluation_dataset(data, video_options=read_options), video_name)
    rows = [compare_tracks(queries, TrackerPredictor(load()), panel_count, tolerance) for load in loaders]
    for row, model in zip(rows, models, strict=True):
        draw_caption(row, model)
    save_image(output_path, np.concatenate(rows))
    print(f"wrote {output_path}")
