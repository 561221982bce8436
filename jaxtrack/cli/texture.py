"""`jaxtrack texture`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxtrack.cli.evaluate import JsonPath
from jaxtrack.cli.gift import UpAxis
from jaxtrack.cli.options import (
    Channel,
    Force,
    Fps,
    IntensityRange,
    check_suffix,
    collect_read_options,
    get_video_name,
)
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, save_bytes, save_json
from jaxtrack.io.queries import read_mask
from jaxtrack.provenance import record_if_identical
from jaxtrack.tables import format_markdown_table
from jaxtrack.visualization.drawing import encode_image


def texture(
    source: Annotated[
        Path,
        Argument(help="An image, a video, a labeled dataset or a directory of meshes.", metavar="SOURCE"),
    ],
    mask_path: Annotated[
        Path | None, Option("--mask", help="A PNG mask: measure only that region of the first frame.")
    ] = None,
    output_path: Annotated[
        Path | None,
        Option("--out", "-o", help="The heat map or histograms (.png).", show_default="NAME.texture.png"),
    ] = None,
    json_path: JsonPath = None,
    up_axis: UpAxis = "y",
    fps: Fps = None,
    channel: Channel = None,
    intensity_range: IntensityRange = None,
    force: Force = False,
) -> None:
    """Measure texture as GIFT does, and show where points will be hard to track.

    Example: jaxtrack texture video.mp4 --mask mask.png --json scores.json
    """
    from data_pipeline.gift.mesh_files import find_meshes
    from data_pipeline.sources import DatasetOptions, open_dataset
    from jaxtrack.analysis.texture import measure_region, measure_video
    from jaxtrack.evaluation.texture import draw_strength_map, measure_dataset, open_image_or_video

    meshes, dataset = find_meshes(source, up_axis), None
    with contextlib.suppress(InputError):  # Any other source is read as a video, whose reader reports errors.
        dataset = None if meshes else open_dataset(source, DatasetOptions())
    read_options = collect_read_options(fps, channel, intensity_range)
    require(
        not ((mask_path or read_options) and (meshes or dataset)),
        f"--mask, --fps, --channel and --intensity-range require an image or a video, got {source}.",
    )
    require(not (output_path and dataset), f"{source} is a dataset, which produces no image: omit --out.")
    image_path = output_path or Path(f"{get_video_name(source.resolve())}.texture.png")
    check_suffix(image_path, ".png")
    check_suffix(json_path, ".json")
    results: dict[str, Any]
    if dataset:
        check_outputs([json_path], [source], force=force, data_directories=[source])
        results = measure_dataset(dataset, source.resolve().name)
        _print_scores(results)
    elif meshes:
        check_outputs([image_path, json_path], [source], force=force, data_directories=[source])
        results = _report_meshes(meshes, image_path)
    else:
        video = open_image_or_video(source, read_options)
        first_frame = next(video.frames())
        mask = read_mask(mask_path, video.height, video.width) if mask_path else None
        heat_map_png = encode_image(draw_strength_map(first_frame, mask), ".png")
        record_if_identical(image_path, [heat_map_png])
        check_outputs([image_path, json_path], [source, *video.files, mask_path], force=force)
        results = measure_video(video) if mask is None else measure_region(first_frame, mask)
        _print_scores({source.name: results})
        save_bytes(image_path, heat_map_png)
    if not dataset:
        print(f"wrote {image_path}")
    if json_path:
        save_json(json_path, results)


def _report_meshes(meshes: list[Any], image_path: Path) -> dict[str, Any]:
    """Print and return each mesh's texture class and scores, and save their histograms."""
    from data_pipeline.gift.targets import measure_targets
    from jaxtrack.analysis.texture import CLASSES, VOTING_MEASURES, classify_objects
    from jaxtrack.evaluation.texture import save_histograms

    objects = measure_targets(meshes)
    classes = classify_objects(objects)
    rows, results = [["mesh", "class", *VOTING_MEASURES]], {}
    for mesh, texture_class, scores in zip(meshes, classes, objects, strict=True):
        rows.append([mesh.name, texture_class, *(f"{scores[key]:.4g}" for key in VOTING_MEASURES)])
        results[mesh.name] = {"class": texture_class, **scores}
    print(format_markdown_table(rows), end="\n\n")
    print(", ".join(f"{name} {classes.count(name)}" for name in CLASSES))
    save_histograms(image_path, objects)
    return results


def _print_scores(columns: dict[str, dict[str, float]]) -> None:
    names = next(iter(columns.values()))
    rows = [[name, *(f"{scores[name]:.3f}" for scores in columns.values())] for name in names]
    print(format_markdown_table([["score", *columns], *rows]))
