"""`jaxtrack eval`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxtrack
from jaxtrack.cli.options import (
    Channel,
    Force,
    IntensityRange,
    ModelName,
    ModelSize,
    PrecisionName,
    Settings,
    check_suffix,
    collect_read_options,
    parse_tracker_settings,
)
from jaxtrack.config import require
from jaxtrack.evaluation.protocols import PROTOCOLS
from jaxtrack.files import check_outputs
from jaxtrack.tables import replace_unprintable
from jaxtrack.weights.catalog import DEFAULT_MODEL

DEFAULT_PLOT_PATH = Path("gift-scores.png")

JsonPath = Annotated[Path | None, Option("--json", help="Also write the scores to this JSON file.")]
VideoCount = Annotated[
    int | None, Option("--videos", min=1, help="Score only the first this many videos.", show_default="all")
]


def evaluate(
    data: Annotated[
        str, Argument(help="A dataset's file or directory, or procedural, or rooms.", metavar="DATA")
    ],
    model: ModelName = DEFAULT_MODEL,
    protocol_name: Annotated[
        str | None,
        Option("--protocol", help=f"One of {', '.join(PROTOCOLS)}.", show_default="the dataset's own"),
    ] = None,
    json_path: JsonPath = None,
    split: Annotated[
        str, Option(help="The dataset's split to read.", show_default="the one that papers report")
    ] = "",
    video_count: VideoCount = None,
    size: ModelSize = None,
    precision: PrecisionName = None,
    settings: Settings = None,
    tracks_directory: Annotated[
        Path | None, Option("--tracks", help="Score the NAME.npz files in this directory instead of a model.")
    ] = None,
    queries_directory: Annotated[
        Path | None,
        Option("--write-queries", help="Only write each video's queries, as NAME.csv in this directory."),
    ] = None,
    plot_path: Annotated[
        Path | None,
        Option(
            "--plot",
            help="The .png file for the plot of a GIFT benchmark's subsets.",
            show_default=f"beside --json, or {DEFAULT_PLOT_PATH}",
        ),
    ] = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Score a tracker on a labeled dataset.

    Example: jaxtrack eval tapvid_davis.pkl --model compact --json scores.json
    """
    from data_pipeline.sources import GIFT
    from jaxtrack.evaluation import gift, metrics, scoring
    from jaxtrack.evaluation.predictors import FilePredictor

    require(
        not (queries_directory and (tracks_directory or json_path)),
        "--write-queries can't be combined with --tracks or --json.",
    )
    protocol = None if protocol_name is None else PROTOCOLS[protocol_name]
    read_options = collect_read_options(None, channel, intensity_range)
    dataset = scoring.open_evaluation_dataset(
        data, protocol, split=split, videos=video_count, video_options=read_options
    )
    protocol_name = protocol_name or dataset.kind.protocol
    tracker_settings = {} if tracks_directory else parse_tracker_settings(size, precision, settings)
    if dataset.kind is GIFT:
        plot_path = plot_path or (json_path.with_suffix(".png") if json_path else DEFAULT_PLOT_PATH)
    else:
        require(not plot_path, f"--plot requires a generated GIFT benchmark, got {dataset.kind.name}.")
    check_suffix(json_path, ".json")
    check_suffix(plot_path, ".png")
    check_outputs([json_path, plot_path], [], force=force, data_directories=[Path(data)])
    if queries_directory:
        videos, protocol = dataset.videos(), PROTOCOLS[protocol_name]
        scoring.write_queries(videos, protocol, queries_directory, force=force, data_directories=[Path(data)])
        return

    print(f"{dataset.kind.name}, protocol {protocol_name}")
    source = FilePredictor(tracks_directory) if tracks_directory else model
    report = jaxtrack.evaluate(source, dataset, protocol_name, settings=tracker_settings, on_video=_print_row)
    _print_row({"name": f"mean of {sum(map(metrics.has_scores, report.videos))}", **report.means})
    if json_path:
        report.save(json_path, force=force)
    if plot_path:
        tracker_name = str(tracks_directory or model)
        print(f"\n{gift.format_subset_report({tracker_name: report.subsets})}")
        gift.save_subset_plot(plot_path, {Path(tracker_name).name: report.subsets})
        print(f"wrote {plot_path}")


def _print_row(row: dict[str, Any]) -> None:
    cells = [f"{key} {value:6.2f}" for key, value in row.items() if key != "name"]
    cells = cells or ["skipped: it has no track to query"]
    print(f"{replace_unprintable(row['name']):32}", *cells, sep="  ", flush=True)
