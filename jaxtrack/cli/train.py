"""`jaxtrack train`."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxtrack
from jaxtrack.cli.options import Force, parse_settings


def train(
    config: Annotated[Path, Argument(help="A TOML configuration file.", metavar="CONFIG")],
    output_directory: Annotated[
        str, Option("--out", "-o", help="The run directory or gs:// URL. An interrupted run resumes there.")
    ],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a key, as in run.steps=100. May be repeated."),
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Join the other processes of a Slurm, MPI or TPU pod job.")
    ] = False,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The address of process 0, to join without a scheduler.")
    ] = None,
    process_count: Annotated[
        int | None, Option("--processes", help="The number of processes, with --coordinator.")
    ] = None,
    process_index: Annotated[
        int | None, Option("--process", help="The index of this process, from 0, with --coordinator.")
    ] = None,
    force: Force = False,
) -> None:
    """Train a model, or resume an interrupted run.

    Example: jaxtrack train experiments/configs/smoke.toml --out runs/smoke
    """
    from jaxtrack.training.cluster import join_cluster

    overrides = parse_settings(settings)
    if distributed or (coordinator, process_count, process_index) != (None, None, None):
        join_cluster(coordinator, process_count, process_index)
    with report_training_status():
        weights_path = jaxtrack.train(config, output_directory, overrides=overrides, force=force)
    print(f"wrote {weights_path}")


@contextmanager
def report_training_status() -> Iterator[None]:
    """Print the trainer's log messages to standard output, and exit with status 143 on `PreemptedError`."""
    from jaxtrack.training.loop import PreemptedError

    logger, handler = logging.getLogger("jaxtrack.training"), logging.StreamHandler(sys.stdout)
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # absl may install a root handler, which would repeat each message.
    try:
        yield
    except PreemptedError as error:
        print(error, flush=True)
        sys.exit(128 + signal.SIGTERM)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
