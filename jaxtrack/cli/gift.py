"""`jaxtrack gift`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from jaxtrack.cli.evaluate import DEFAULT_PLOT_PATH, VideoCount
from jaxtrack.cli.options import Force, check_suffix, parse_tracker_settings
from jaxtrack.config import require
from jaxtrack.files import check_outputs

app = typer.Typer(
    help="Generate and score a benchmark of low texture and camera motion, after GIFT's design.\n\n"
    "Example: jaxtrack gift generate benchmark --videos 4"
)

BenchmarkPath = Annotated[Path, Argument(help="The directory that generate wrote.", metavar="BENCHMARK")]
UpAxis = Annotated[Literal["y", "z"], Option("--up", help="The meshes' vertical axis.")]


@app.command("generate")
def generate_benchmark(
    output_directory: Annotated[
        Path, Argument(help="The output directory. An interrupted job resumes there.", metavar="OUT")
    ],
    video_count: Annotated[
        int, Option("--videos", min=1, max=10_000, help="The number of clips in each of the six subsets.")
    ] = 300,
    size: Annotated[int, Option(help="The width and height of a frame, in pixels.")] = 512,
    frame_count: Annotated[int, Option("--frames", help="The number of frames per clip.")] = 60,
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
    object_count: Annotated[
        int, Option("--objects", min=10, max=100_000, help="The number of objects to generate and classify.")
    ] = 200,
    mesh_directory: Annotated[
        Path | None, Option("--meshes", help="Use the meshes in this directory instead of generated objects.")
    ] = None,
    up_axis: UpAxis = "y",
    maps: Annotated[
        bool, Option(help="Write depth, masks, normals and flow, which take most of the disk space.")
    ] = True,
) -> None:
    """Render the benchmark.

    Example: jaxtrack gift generate benchmark --videos 4 --size 256
    """
    from data_pipeline.gift import benchmark
    from data_pipeline.gift.clips import BenchmarkConfig
    from data_pipeline.gift.mesh_files import MESH_SUFFIXES, find_meshes
    from data_pipeline.gift.subset_names import SUBSETS
    from data_pipeline.gift.targets import GeneratedTarget

    config = BenchmarkConfig(size=size, frames=frame_count, seed=seed, maps=maps)
    targets = (
        find_meshes(mesh_directory, up_axis)
        if mesh_directory
        else [GeneratedTarget(seed, index) for index in range(object_count)]
    )
    require(bool(targets), f"There is no mesh ({', '.join(MESH_SUFFIXES)}) in {mesh_directory}.")
    written_count = benchmark.generate_benchmark(output_directory, config, video_count, targets)
    existing_count = len(SUBSETS) * video_count - written_count
    suffix = f", beside {existing_count} already there" if existing_count > 0 else ""
    print(f"wrote {written_count} clips to {output_directory}{suffix}")


@app.command("table")
def print_tables(
    benchmark_directory: BenchmarkPath,
    tracker_arguments: Annotated[
        list[str],
        Argument(
            help="Each is a model, optionally followed by KEY=VALUE settings; lucas-kanade; dis; "
            "or a directory of saved tracks.",
            metavar="TRACKER...",
        ),
    ],
    davis: Annotated[
        str | None, Option(help="A dataset of real clips, as for eval, to compare with normal-low.")
    ] = None,
    video_count: VideoCount = None,
    plot_path: Annotated[Path, Option("--plot", help="The .png file for the plot.")] = DEFAULT_PLOT_PATH,
    force: Force = False,
) -> None:
    """Print the paper's Tables 3 and 4 for several trackers.

    Example: jaxtrack gift table benchmark compact compact global_search=false dis
    """
    from jaxtrack.evaluation import gift, metrics, scoring
    from jaxtrack.evaluation.predictors import FilePredictor, ModelSource

    datasets, data_directories = (
        [gift.open_benchmark(benchmark_directory, video_count)],
        [benchmark_directory],
    )
    if davis:
        datasets.append(scoring.open_evaluation_dataset(davis))
        data_directories.append(Path(davis))
    check_suffix(plot_path, ".png")
    check_outputs([plot_path], [], force=force, data_directories=data_directories)
    trackers: dict[str, tuple[ModelSource, dict[str, Any]]] = {}
    for model, *settings in _group_tracker_arguments(tracker_arguments):
        name = " ".join([model, *settings])
        if any(Path(model).glob("*.npz")):
            trackers[name] = FilePredictor(model), {}
        else:
            trackers[name] = model, parse_tracker_settings(None, None, settings)
    results = gift.score_trackers(trackers, datasets)
    subsets = {name: gift.average_by_subset(rows) for name, rows in results[0].items()}
    if davis:
        real_against_generated = {
            name: {Path(davis).name: metrics.average_scores(rows), "normal-low": subsets[name]["normal-low"]}
            for name, rows in results[1].items()
        }
        print(f"Table 3\n\n{gift.format_table(real_against_generated)}\n")
    print(f"Table 4\n\n{gift.format_subset_report(subsets)}")
    gift.save_subset_plot(plot_path, subsets)
    print(f"wrote {plot_path}")


@app.command("export")
def export_benchmark(
    benchmark_directory: BenchmarkPath,
    output_directory: Annotated[Path, Argument(help="The directory for SUBSET.pkl.", metavar="OUT")],
    side: Annotated[
        int | None,
        Option("--size", min=16, max=4096, help="Resize to this width and height.", show_default="unchanged"),
    ] = None,
    force: Force = False,
) -> None:
    """Write each subset as a TAP-Vid file, for other trackers.

    Example: jaxtrack gift export benchmark tapvid --size 256
    """
    from jaxtrack.evaluation import gift

    for path in gift.export_subsets(gift.open_benchmark(benchmark_directory), output_directory, side, force):
        print(f"wrote {path}")


def _group_tracker_arguments(arguments: list[str]) -> list[list[str]]:
    """Group each tracker with the KEY=VALUE settings that follow it."""
    groups: list[list[str]] = []
    for argument in arguments:
        if groups and "=" in argument and not Path(argument).exists():
            groups[-1].append(argument)
        else:
            groups.append([argument])
    return groups
