"""Writes a run's losses and validation scores as JSON Lines and, with images, as TensorBoard events."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra
from jaxtrack.files import get_file_status, write_atomically
from jaxtrack.io.video import Frame
from jaxtrack.training.batch import Terms
from jaxtrack.training.run_directory import LOG_NAME, SCORES_NAME

SummaryWriter = import_extra("tensorboardX", "train").SummaryWriter

MAX_NONFINITE_STEPS = 25


class DivergedError(InputError):
    """At least `MAX_NONFINITE_STEPS` consecutive steps had a non-finite loss, gradient or update."""


class MetricWriter:
    """Accumulates the loss terms of each step, and writes their means and the validation scores.

    Entries after `first_step`, left by an interrupted run, are dropped. If `directory` is None, the writer
    only checks for divergence.
    """

    def __init__(self, directory: Path | None, first_step: int) -> None:
        self._directory = directory
        self._pending_terms: list[Terms] = []
        self._nonfinite_count = 0
        self.last_validated_step = 0
        if directory:
            _truncate_log(directory / LOG_NAME, first_step)
            self.last_validated_step = _truncate_log(directory / SCORES_NAME, first_step)
            # Event files are named by the second, and a bucket cannot append, so each start has a suffix.
            self._tensorboard = SummaryWriter(
                str(directory / "tensorboard"), purge_step=first_step + 1, filename_suffix=f".{first_step:09}"
            )

    def close(self) -> None:
        if self._directory:
            self._tensorboard.close()

    def add_terms(self, terms: Terms) -> None:
        """Queue a step's `terms`. Wait for the previous step, so that the host is at most one step ahead."""
        jax.block_until_ready(self._pending_terms[-1:])
        self._pending_terms.append(terms)

    def write_losses(self, step: int, learning_rate: float) -> dict[str, float]:
        """Write and return the mean of each term over the finite steps since the previous call."""
        rows, self._pending_terms = jax.device_get(self._pending_terms), []
        finite_rows = []
        for row in rows:
            if np.isfinite(list(row.values())).all():
                finite_rows.append(row)
                self._nonfinite_count = 0
            else:
                self._nonfinite_count += 1
        if self._nonfinite_count >= MAX_NONFINITE_STEPS:
            raise DivergedError(
                f"{self._nonfinite_count} steps up to {step} were not finite: "
                "check the data and optimiser.learning_rate."
            )
        averaged_rows = finite_rows or rows
        means = {name: round(float(np.mean([row[name] for row in averaged_rows])), 5) for name in rows[0]}
        status = {"skipped": len(rows) - len(finite_rows), "learning_rate": float(f"{learning_rate:.5g}")}
        self._append_entry(LOG_NAME, "train", step, status | means)
        return means

    def write_validation(self, step: int, scores: Mapping[str, float], image: Frame) -> None:
        self._tensorboard.add_image("validation/tracks", image, step, dataformats="HWC")
        self._append_entry(SCORES_NAME, "validation", step, scores)
        self.last_validated_step = step

    def _append_entry(self, file_name: str, tag_prefix: str, step: int, values: Mapping[str, Any]) -> None:
        """Write `values`. One that is not finite becomes null in JSON, and is omitted from TensorBoard."""
        if not self._directory:
            return
        finite_values = {name: value for name, value in values.items() if np.isfinite(value)}
        for name, value in finite_values.items():
            self._tensorboard.add_scalar(f"{tag_prefix}/{name}", value, step)
        self._tensorboard.flush()
        entry = {"step": step, "time": round(time.time(), 2), **dict.fromkeys(values), **finite_values}
        with (self._directory / file_name).open("a") as file:
            file.write(json.dumps(entry) + "\n")


def _truncate_log(path: Path, last_step: int) -> int:
    """Keep the complete lines up to `last_step`. Return the step of the last line kept, or 0."""
    if not get_file_status(path):
        return 0
    *complete_lines, _ = path.read_text().split("\n")
    lines = [line for line in complete_lines if json.loads(line)["step"] <= last_step]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"{line}\n" for line in lines))
    return json.loads(lines[-1])["step"] if lines else 0
