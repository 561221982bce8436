"""The sources that a config's `[data]` table can name."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from data_pipeline.gift.training import Rooms
from data_pipeline.procedural import Procedural
from data_pipeline.shards import ShardSource
from jaxtrack.config import build
from jaxtrack.plugins import Registry

SOURCES: Registry[type] = Registry(
    "data.source", {"procedural": Procedural, "rooms": Rooms, "shards": ShardSource}
)
"""Frozen dataclasses with `size` and `batches`, whose fields are the other keys of `[data]`."""


def open_source(table: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Build the source that the `[data]` `table` describes. Return it and `table` with defaults added."""
    fields = dict(table)
    name = str(fields.pop("source", "shards" if "shards" in fields else "procedural"))
    source: Any = build(SOURCES[name], fields, "data.")
    return source, {"source": name, **asdict(source)}
