"""The benchmark's directory: six subsets of clips, and a manifest of the settings that generated them."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from data_pipeline.gift.clips import LABELS_NAME, BenchmarkConfig, write_clip
from data_pipeline.gift.subset_names import MOTIONS
from data_pipeline.gift.targets import Target, measure_targets
from data_pipeline.gift.workers import map_in_processes
from jaxtrack.analysis.texture import CLASSES, classify_objects
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.files import check_outputs, save_json
from jaxtrack.progress import Progress

MANIFEST_NAME = "gift.json"
FORMAT_VERSION = 1


def generate_benchmark(
    output_directory: Path, config: BenchmarkConfig, video_count: int, targets: Sequence[Target]
) -> int:
    """Write the missing clips among each subset's first `video_count`, and return how many were written."""
    classes = _load_or_classify_targets(output_directory, config, targets)
    pools = {name: [target for target in targets if classes[target.name] == name] for name in CLASSES}
    jobs = []
    for index, motion, texture_class in itertools.product(range(video_count), MOTIONS, CLASSES):
        subset = f"{motion}-{texture_class}"
        directory = output_directory / subset / f"{subset}-{index:04}"
        if not (directory / LABELS_NAME).exists():
            jobs.append((directory, config, motion, index, pools[texture_class]))
    clip_count = video_count * len(MOTIONS) * len(CLASSES)
    with Progress("Rendering", clip_count, completed=clip_count - len(jobs)) as progress:
        return len(list(progress.iterate(map_in_processes(write_clip, jobs))))


def _load_or_classify_targets(
    output_directory: Path, config: BenchmarkConfig, targets: Sequence[Target]
) -> dict[str, str]:
    """Return each target's texture class by name, measured once and then stored in the manifest."""
    path, names = output_directory / MANIFEST_NAME, [target.name for target in targets]
    expected = {"format_version": FORMAT_VERSION, **asdict(config), "up": getattr(targets[0], "up", None)}
    if path.exists():
        try:
            manifest = json.loads(path.read_bytes())
            changes = [
                f"{key} was {manifest[key]}" for key, value in expected.items() if manifest[key] != value
            ]
            if list(manifest["classes"]) != names:
                changes.append("it has other objects")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or is not a jaxtrack benchmark manifest.") from error
        require(
            not changes,
            f"{output_directory} holds another benchmark ({'; '.join(changes)}): choose a new directory.",
        )
        return manifest["classes"]
    require(
        not any(output_directory.glob("[!.]*")),
        f"{output_directory} is not empty, and holds no benchmark: choose a new directory.",
    )
    check_outputs([path], [])
    classes = dict(zip(names, classify_objects(measure_targets(targets)), strict=True))
    for name in CLASSES:
        require(
            name in classes.values(), f"No object has {name} texture: use more objects, or more varied ones."
        )
    save_json(path, expected | {"classes": classes})
    return classes
