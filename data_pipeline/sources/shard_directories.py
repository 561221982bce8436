"""jaxtrack's shards as a dataset, for evaluation or for another conversion."""

from collections.abc import Iterator

from data_pipeline.shards.index import INDEX_NAME, read_index
from data_pipeline.sources.options import DatasetOptions
from jaxtrack.buckets import Location
from jaxtrack.labels import LabeledTracks


def find_parts(path: Location, options: DatasetOptions) -> list[Location]:
    return [path] if (path / INDEX_NAME).exists() else []


def read_part(directory: Location, options: DatasetOptions) -> Iterator[LabeledTracks]:
    from data_pipeline.shards.records import load_record

    index = read_index(directory)
    return (load_record(*index.locate_record(record_index)) for record_index in range(len(index)))
