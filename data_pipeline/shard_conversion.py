"""Converting a dataset, given by its path or a generator's name, to shards."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from data_pipeline.shards.segmentation import Segmenter
from data_pipeline.sources import DatasetOptions, open_dataset
from data_pipeline.sources.generated import GENERATORS
from jaxtrack.config import build, require


class ConversionSummary(NamedTuple):
    dataset_name: str
    record_count: int
    pair_count: int
    """See `count_supervised_pairs`."""


def convert_dataset(
    source: str,
    output_directory: str | os.PathLike,
    options: DatasetOptions,
    segmenter: Segmenter,
    *,
    generator_settings: Mapping[str, Any] | None = None,
    progress: bool = False,
    force: bool = False,
    on_resume: Callable[[int], None] | None = None,
) -> ConversionSummary:
    """Open `source` for training with `options`, and pass it and the other arguments to `write_shards`.

    `generator_settings` are the fields of the generator, if `source` is a name in `GENERATORS`.
    """
    if source in GENERATORS:
        options = replace(options, generator=build(GENERATORS[source], generator_settings or {}))
    else:
        require(not generator_settings, f"--set is for {' and '.join(GENERATORS)} only, got {source}.")
    dataset = open_dataset(source, replace(options, training=True))
    require(
        bool(options.videos) or not dataset.kind.is_generated,
        f"--videos is required for {source}: pass the number of clips to generate.",
    )
    # TensorFlow takes seconds to import, so the arguments are validated first.
    from data_pipeline.shard_writing import write_shards

    totals = write_shards(
        dataset, output_directory, segmenter, progress=progress, force=force, on_resume=on_resume
    )
    return ConversionSummary(dataset.kind.name, totals.record_count, totals.pair_count)
