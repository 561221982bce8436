"""The configuration of a training run, and its TOML reader."""

import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from jaxtrack.config import build, check_range, make_unknown_name_error, merge_tables, require
from jaxtrack.errors import InputError
from jaxtrack.files import translate_os_errors
from jaxtrack.models import Compact, Model
from jaxtrack.models.registry import migrate_stored_model, model_from_dict, model_to_dict
from jaxtrack.training.losses import LOSSES
from jaxtrack.training.optimizer import OptimizerConfig
from jaxtrack.weights.catalog import find_weights
from jaxtrack.weights.reading import read_model

Tables = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The `[run]` table."""

    steps: int = 1000
    batch_size: int = 8
    """Clips per step, over all devices of all processes."""
    micro_batch: int = 0
    """The maximum number of clips on a device at once, with gradient accumulation. 0 means no limit."""
    rematerialise: bool = False
    """Whether the backward pass recomputes the encoder and each window, to save memory."""
    seed: int = 0
    checkpoint_every: int = 500
    clip: str = ""
    """The initial weights of the model's CLIP layers: "timm/resnet50_clip.openai", or the path of its file.
    `initial_weights` takes precedence for the layers that it contains."""
    initial_weights: str = ""
    """A model to fine-tune: a name, a run directory or a weights file."""
    frozen: tuple[str, ...] = ()
    """Parameter paths that are not trained, such as "encoder". A later "!encoder/out" is an exception."""
    loss: str = ""
    """A name in `LOSSES`. The default is the model's own loss."""

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "checkpoint_every"):
            check_range(f"run.{name}", getattr(self, name), above=0)
        check_range("run.micro_batch", self.micro_batch, 0)
        check_range("run.seed", self.seed, 0, 2**31 - 1)
        if self.loss:
            LOSSES[self.loss]  # Raises InputError for an unknown name.


@dataclass(frozen=True, kw_only=True)
class ValidationConfig:
    """The `[validation]` table."""

    every: int = 2000
    """Steps between validations. The last step is also validated. 0 disables validation."""
    data: str = "procedural"
    """Any dataset that `jaxtrack eval` reads."""
    protocol: str = ""
    """The default is the dataset's own protocol, but with each video's queries tracked jointly."""
    videos: int = 8

    def __post_init__(self) -> None:
        check_range("validation.every", self.every, 0)
        check_range("validation.videos", self.videos, above=0)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """A training configuration, with one field for each table of the TOML file."""

    run: RunConfig = field(default_factory=RunConfig)
    model: Model = field(default_factory=Compact)
    optimiser: OptimizerConfig = field(default_factory=OptimizerConfig)
    data: dict[str, Any] = field(default_factory=dict)
    """The settings of the batch source. `jaxtrack.train` opens it, while `loop.train` only records them."""
    validation: ValidationConfig = field(default_factory=ValidationConfig)

    def to_dict(self) -> Tables:
        return {**asdict(self), "model": model_to_dict(self.model)}


TABLE_NAMES = [table.name for table in fields(TrainConfig)]


def read_config(
    path: str | Path,
    overrides: Mapping[str, Any] | None = None,
    resumed_model: Mapping[str, Any] | None = None,
) -> TrainConfig:
    """Read a TOML configuration and the files that it extends.

    Args:
        path: The TOML file.
        overrides: Values that are applied last, by keys such as "run.steps".
        resumed_model: The stored `model` table of the run that is being resumed. It supplies the fields
            whose defaults have changed between releases, unless the file or `overrides` sets them.
    """
    tables = _read_tables(Path(path), ())
    for key, value in (overrides or {}).items():
        table_name, _, name = key.partition(".")
        if table_name not in tables or not name:
            known = TrainConfig().to_dict() | {"data": tables["data"]}
            known_keys = [f"{table}.{entry}" for table in known for entry in known[table]]
            raise make_unknown_name_error("key", key, known_keys)
        tables[table_name] = _apply_overrides(table_name, tables[table_name], {name: value})
    # If every key had a default, an empty or corrupt file would start a long run.
    require("steps" in tables["run"], f"{path} has no run.steps: set steps in its [run] table.")
    run = build(RunConfig, tables["run"], "run.")
    return TrainConfig(
        run=run,
        model=_build_model(tables["model"], run.initial_weights, resumed_model or {}),
        optimiser=build(OptimizerConfig, tables["optimiser"], "optimiser."),
        data=tables["data"],
        validation=build(ValidationConfig, tables["validation"], "validation."),
    )


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a UTF-8 TOML file, with or without a byte order mark."""
    try:
        with translate_os_errors(path):
            return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def _build_model(table: dict[str, Any], initial_weights: str, resumed_model: Mapping[str, Any]) -> Model:
    """Build the model from `table`, with defaults from `resumed_model` and then from `initial_weights`."""
    defaults: dict[str, Any] = {"name": Compact.name}
    if initial_weights and "name" not in table:
        defaults = model_to_dict(read_model(find_weights(initial_weights)))
    name = table.get("name", defaults["name"])
    if resumed_model.get("name") == name:
        implicit_fields, stored = migrate_stored_model({"name": name}), migrate_stored_model(resumed_model)
        defaults |= {key: stored[key] for key in implicit_fields}
    return model_from_dict(merge_tables(defaults, table))


def _read_tables(path: Path, descendants: tuple[Path, ...]) -> Tables:
    """Read the tables of `path` over those of the file that it extends. `descendants` extend `path`."""
    require(path.resolve() not in descendants, f"{path} extends itself.")
    tables = read_toml(path)
    extends = tables.pop("extends", "")
    require(isinstance(extends, str), f"In {path}, extends must be one file name, got {extends!r}.")
    for name, table in tables.items():
        if name not in TABLE_NAMES:
            raise make_unknown_name_error("key", name, ["extends", *TABLE_NAMES])
        require(isinstance(table, dict), f"In {path}, {name} must be a table, [{name}], got {table!r}.")
    base = _read_tables(path.parent / extends, (*descendants, path.resolve())) if extends else {}
    return {name: _apply_overrides(name, base.get(name, {}), tables.get(name, {})) for name in TABLE_NAMES}


def _apply_overrides(table_name: str, table: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge the subtables of `[model]` key by key. Replace any other, such as a shard mixture, entirely."""
    return merge_tables(table, overrides) if table_name == "model" else table | overrides
