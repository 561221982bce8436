"""The training loop, for any source of batches."""

import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import jax
import numpy as np
import optax

from jaxtrack.buckets import Location, translate_gcs_errors
from jaxtrack.compilation import use_compilation_cache
from jaxtrack.config import require
from jaxtrack.models.base import Params
from jaxtrack.models.cotracker2 import CoTracker2
from jaxtrack.progress import Progress
from jaxtrack.training import cluster
from jaxtrack.training.batch import Clip
from jaxtrack.training.checkpoints import CheckpointManager
from jaxtrack.training.config import TrainConfig
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.metrics import MetricWriter
from jaxtrack.training.run_directory import RunDirectory
from jaxtrack.training.step import TrainState, build_train_step, replicate_state, select_trainable_params
from jaxtrack.training.validation import Validator
from jaxtrack.weights.catalog import WEIGHTS_FILE_NAME
from jaxtrack.weights.native import save_weights

logger = logging.getLogger(__name__)

BatchSource = Callable[[int, int, Sequence[int]], Iterator[Clip]]
"""Maps the seed, the first step and this process's indices in the global batch to one batch per step."""

LOG_INTERVAL_STEPS = 25
MAX_UNSUPERVISED_STEPS = 25
UPLOAD_INTERVAL_SECONDS = 60


class PreemptedError(Exception):
    """Training stopped on SIGTERM, after saving a checkpoint at `step`. The same call resumes from it."""

    def __init__(self, step: int) -> None:
        super().__init__(step)
        self.step = step

    def __str__(self) -> str:
        return f"stopped and saved at step {self.step}: run the same command to resume"


def train(
    config: TrainConfig,
    batches: BatchSource,
    folder: str | os.PathLike,
    *,
    validator: Validator | None = None,
    progress: bool = True,
    force: bool = False,
) -> Location:
    """Train on `batches`, resuming from the newest checkpoint in `folder` if there is one.

    Args:
        config: The configuration. Its `data` table is only recorded.
        batches: Called as `batches(seed, first_step, indices)`. It returns an iterator of batched `Clip`s,
            one per step from `first_step` on. `indices` are this process's indices in the global batch.
        folder: The run directory, as a local path or a gs:// URL. Every process must pass the same one.
        validator: Scores the model every `config.validation.every` steps. The default is no validation.
        progress: Whether to show a progress bar on a terminal.
        force: Whether to replace files in `folder` that no run wrote.

    Returns:
        The path of the weights file.

    Raises:
        InputError: `folder` is locked by another trainer or holds a run with another config, `batches`
            ends early, or training diverged (`DivergedError`).
        PreemptedError: Any process received SIGTERM. All processes save a checkpoint and then raise it.
    """
    if isinstance(config.model, CoTracker2):
        config = dataclasses.replace(config, model=dataclasses.replace(config.model, wrong_axis_mask=False))
    with closing(RunDirectory(folder, config, force)) as directory:
        _run_steps(config, batches, directory, validator, progress)
    return directory.location / WEIGHTS_FILE_NAME


def _run_steps(
    config: TrainConfig,
    batches: BatchSource,
    directory: RunDirectory,
    validator: Validator | None,
    progress: bool,
) -> None:
    run, is_primary = config.run, cluster.is_primary_process()
    indices = cluster.get_local_indices(run.batch_size)
    use_compilation_cache()
    optimizer = config.optimiser.build(run.steps, config.model)
    schedule = config.optimiser.build_schedule(run.steps)
    train_step = build_train_step(config.model, optimizer, run)
    validation_interval = config.validation.every if validator else 0
    with translate_gcs_errors(directory.location):
        checkpoints = CheckpointManager(directory.checkpoint_directory)
    step = checkpoints.latest_step

    def is_due(interval: int) -> bool:
        return interval > 0 and step > 0 and (step % interval == 0 or step == run.steps)

    def validate_if_due() -> None:
        if is_primary and validator and is_due(validation_interval) and writer.last_validated_step < step:
            writer.write_validation(step, *validator(config.model, state.params))

    # The checkpoint manager closes first, so that a second SIGTERM cannot interrupt the last save.
    with cluster.watch_for_sigterm() as poll_sigterm, closing(checkpoints):
        state = replicate_state(_restore_or_create_state(config, optimizer, checkpoints))
        is_preempted, last_upload_time = False, time.monotonic()
        with (
            closing(MetricWriter(directory.local_path if is_primary else None, step)) as writer,
            Progress("Training", run.steps, completed=step, enabled=progress and is_primary) as progress_bar,
        ):
            validate_if_due()  # The previous attempt may have been killed during this validation.
            batch_iterator = batches(run.seed, step, indices)
            if step == 0:
                batch_iterator = _require_supervision(batch_iterator, min(run.steps, MAX_UNSUPERVISED_STEPS))
            for batch in itertools.islice(batch_iterator, run.steps - step):
                state, terms = train_step(state, batch)
                writer.add_terms(terms)
                step += 1
                is_preempted = poll_sigterm() and step < run.steps
                # Saving before a validation means that a kill during it loses no steps.
                should_save = is_preempted or is_due(run.checkpoint_every) or is_due(validation_interval)
                if should_save or is_due(LOG_INTERVAL_STEPS):
                    means = writer.write_losses(step, float(schedule(step - 1)))
                    progress_bar.set_description(f"loss {means['loss']:.3f}")
                if should_save:
                    checkpoints.save(step, state)
                if is_preempted:
                    break
                validate_if_due()
                if should_save or time.monotonic() > last_upload_time + UPLOAD_INTERVAL_SECONDS:
                    directory.upload()
                    last_upload_time = time.monotonic()
                progress_bar.advance()

    if is_primary and step == run.steps:
        model = dataclasses.replace(config.model, precision="float32")
        save_weights(directory.local_path / WEIGHTS_FILE_NAME, model, state.params)
    directory.upload()
    if is_preempted:
        raise PreemptedError(step)
    require(step == run.steps, f"The batch source ended after step {step}, but run.steps is {run.steps}.")


def _restore_or_create_state(
    config: TrainConfig, optimizer: optax.GradientTransformation, checkpoints: CheckpointManager
) -> TrainState:
    def create_state(params: Params) -> TrainState:
        trainable_params = select_trainable_params(config.model, config.run, params)
        return TrainState(params, jax.jit(optimizer.init)(trainable_params))

    if not checkpoints.latest_step:
        return create_state(initialize_params(config))
    logger.info("resuming from step %d", checkpoints.latest_step)
    return checkpoints.restore(jax.eval_shape(lambda: create_state(config.model.init(jax.random.key(0)))))


def _require_supervision(batches: Iterator[Clip], batch_count: int) -> Iterator[Clip]:
    """Yield `batches`, but raise `InputError` if the first `batch_count` have no label after any query."""
    for batch_number, batch in enumerate(batches, 1):
        frame_indices = np.arange(batch.frames.shape[1])[:, None]
        if (batch.has_visibility_label & (frame_indices > batch.query_frame[:, None])).any():
            yield batch
            break
        require(
            batch_number < batch_count,
            f"The first {batch_count} batches have 0 usable pairs: no point is labeled on a frame after its "
            f"query, in clips of {len(frame_indices)} frames. Check the labels and data.frames.",
        )
        yield batch
    yield from batches
