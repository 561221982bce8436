"""Orbax checkpoints, each in a directory named after its step."""

import jax
import numpy as np

from jaxtrack.buckets import Location
from jaxtrack.errors import InputError
from jaxtrack.extras import import_extra
from jaxtrack.training.step import TrainState

ocp = import_extra("orbax.checkpoint", "train")

MAX_CHECKPOINTS = 2


class CheckpointManager:
    """Saves checkpoints asynchronously. An interrupted save leaves the previous checkpoint intact."""

    def __init__(self, directory: Location) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=MAX_CHECKPOINTS, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(directory, options=options)

    def close(self) -> None:
        """Wait for the pending save to finish."""
        self._manager.close()

    @property
    def latest_step(self) -> int:
        """The step of the newest checkpoint, or 0 if there is none."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: TrainState) -> None:
        # With several processes, Orbax rejects the outputs of pmap but accepts NumPy copies.
        self._manager.save(step, args=ocp.args.StandardSave(jax.device_get(state)), force=True)

    def restore(self, abstract_state: TrainState) -> TrainState:
        """Read the newest checkpoint, whose shapes and dtypes `abstract_state` gives."""
        target = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), abstract_state)
        try:
            return self._manager.restore(self.latest_step, args=ocp.args.StandardRestore(target))
        except Exception as error:  # Orbax raises a plain Exception for an unreadable file.
            raise InputError(
                f"Can't read {self._manager.directory / str(self.latest_step)} ({str(error)[:200]}). "
                "If it is corrupt, move it elsewhere to resume from the previous checkpoint."
            ) from error
