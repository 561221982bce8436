"""`jaxtrack shards`."""

import sys
from typing import Annotated

from typer import Argument, Option

from jaxtrack.cli.options import Channel, Force, IntensityRange, parse_settings
from jaxtrack.io.video.read_options import parse_read_options


def shards(
    source: Annotated[
        str,
        Argument(
            help="A dataset's file, directory or gs:// address; procedural; or rooms.", metavar="SOURCE"
        ),
    ],
    output_directory: Annotated[
        str,
        Argument(
            help="A new directory or a gs:// address. An interrupted conversion resumes.", metavar="OUT"
        ),
    ],
    split: Annotated[str, Option(help="The split to convert, if the dataset has splits.")] = "train",
    max_videos: Annotated[
        int | None,
        Option(
            "--videos",
            min=1,
            show_default="all",
            help="Convert only the first N videos. Required for generated clips.",
        ),
    ] = None,
    max_frames: Annotated[
        int, Option("--frames", min=2, help="Split longer videos into records of this many frames.")
    ] = 120,
    max_points: Annotated[
        int, Option("--points", min=1, help="The maximum number of tracks per record.")
    ] = 2048,
    max_side: Annotated[
        int, Option("--side", min=1, help="Downscale frames to at most this shorter side, in pixels.")
    ] = 720,
    blurred: Annotated[bool, Option("--blurred", help="Use CVO's frames with motion blur.")] = False,
    seed: Annotated[int, Option(min=0, help="The seed for sampling tracks and generating clips.")] = 0,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="Set a generator's field, as in frames=48. May be repeated."
        ),
    ] = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Convert a dataset to TFRecord shards for training.

    Example: jaxtrack shards procedural data/generated --videos 100 --set frames=48
    """
    from data_pipeline.shard_conversion import convert_dataset
    from data_pipeline.shards.segmentation import Segmenter
    from data_pipeline.sources import DatasetOptions

    options = DatasetOptions(
        split=split,
        videos=max_videos,
        blurred=blurred,
        point_count=max_points,
        seed=seed,
        video_options=parse_read_options(None, channel, intensity_range).to_dict(),
    )
    summary = convert_dataset(
        source,
        output_directory,
        options,
        Segmenter(max_frames=max_frames, max_points=max_points, max_side=max_side, seed=seed),
        generator_settings=parse_settings(settings),
        progress=True,
        force=force,
        on_resume=lambda record_count: print(f"resuming after record {record_count}", file=sys.stderr),
    )
    print(
        f"wrote {summary.record_count} records of {summary.dataset_name} to {output_directory}, "
        f"with {summary.pair_count} usable pairs of labeled frames"
    )
