"""`jaxtrack.train`: opens the data that a configuration names, and runs the loop on it."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_pipeline.training_data import open_source
from jaxtrack.buckets import Location
from jaxtrack.config import require
from jaxtrack.evaluation.protocols import PROTOCOLS
from jaxtrack.evaluation.scoring import open_evaluation_dataset
from jaxtrack.training import loop
from jaxtrack.training.config import TrainConfig, ValidationConfig, read_config
from jaxtrack.training.run_directory import read_resumed_model
from jaxtrack.training.validation import Validator


def train(
    config: str | Path | TrainConfig,
    output_directory: str | os.PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    progress: bool = True,
) -> Location:
    """Train a model from a configuration, or resume its run, as `jaxtrack train` does.

    Status messages go to the logger `jaxtrack.training`. For several processes, first call
    `jax.distributed.initialize`. To supply your own batches, call `jaxtrack.training.loop.train`.

    Args:
        config: The path of a TOML file, or a `TrainConfig`.
        output_directory: The run directory, as a local path or a gs:// URL.
        overrides: Values that replace those of the TOML file, as in `{"run.steps": 100}`.
        force: Whether to replace files in `output_directory` that no run wrote.
        progress: Whether to show a progress bar on a terminal.

    Returns:
        The path of the weights file, which `jaxtrack.load` accepts.

    Raises:
        InputError: The configuration or data is invalid, `output_directory` is locked or holds a run with
            another configuration, or training diverged.
        PreemptedError: The process received SIGTERM and saved a checkpoint. The same call resumes from it.
    """
    require(not Path(output_directory).is_file(), f"{output_directory} is not a directory.")
    if isinstance(config, TrainConfig):
        require(not overrides, f"overrides require a TOML path as config, got a TrainConfig and {overrides}.")
    else:
        config = read_config(config, overrides, read_resumed_model(output_directory))
    source, data_table = open_source(config.data)
    config.model.check_size(source.size, "data.size")
    validator = _create_validator(config.validation, source) if config.validation.every else None
    config = dataclasses.replace(config, data=data_table)
    return loop.train(
        config, source.batches, output_directory, validator=validator, progress=progress, force=force
    )


def _create_validator(config: ValidationConfig, source: Any) -> Validator:
    """Read the validation videos. Generated ones take their settings from the training `source`."""
    protocol = PROTOCOLS[config.protocol] if config.protocol else None
    dataset = open_evaluation_dataset(config.data, protocol, videos=config.videos, generator=source)
    if protocol is None:
        default = PROTOCOLS[dataset.kind.protocol]
        protocol = dataclasses.replace(default, settings={**default.settings, "one_at_a_time": False})
    return Validator(list(dataset.videos()), protocol)
