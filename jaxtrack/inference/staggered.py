"""Streaming with a dense model: one runner for each frame that has queries, side by side."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float32, Int, Num

from jaxtrack.inference.runner import Chunk, ChunkRunner, RunnerConfig, find_indices
from jaxtrack.types import Predictions, concatenate_predictions, create_empty_predictions


class StaggeredRunner:
    """Has the interface of `ChunkRunner` that a stream uses.

    Time and memory grow with the number of reference frames that still have queries.
    """

    def __init__(self, config: RunnerConfig) -> None:
        self.pushed_count = 0
        self.ids = np.zeros(0, np.int64)
        self.extras_like: dict[str, Any] | None = None
        self._config = config
        self._runners: dict[int, ChunkRunner] = {}
        """By reference frame."""
        self._buffers: dict[int, Predictions] = {}
        """By reference frame: the frames that are final in that runner, but not yet in all runners."""
        self._final_count = 0

    def add(
        self, ids: Int[np.ndarray, " N"], xy: Float32[np.ndarray, "N 2"], frames: Int[np.ndarray, " N"]
    ) -> None:
        self.ids = np.append(self.ids, ids)
        for reference in np.unique(frames).tolist():
            if reference not in self._runners:
                self._runners[reference] = ChunkRunner(self._config)
            runner, is_selected = self._runners[reference], frames == reference
            runner.add(ids[is_selected], xy[is_selected], frames[is_selected] - reference)
            self._buffers[reference] = create_empty_predictions(0, len(runner.ids))

    def remove(self, ids: Int[np.ndarray, " N"]) -> None:
        self.ids = self.ids[~np.isin(self.ids, ids)]
        for reference, runner in list(self._runners.items()):
            self._buffers[reference] = self._buffers[reference].select(np.s_[:, ~np.isin(runner.ids, ids)])
            runner.remove(ids)
            if not len(runner.ids):
                del self._runners[reference], self._buffers[reference]

    def push(self, frames: Iterable[Num[np.ndarray, "H W 3"]], *, close: bool = False) -> Iterator[Chunk]:
        for frame in frames:
            self.pushed_count += 1
            yield self._advance_runners([frame], close=False)
        if close:
            yield self._advance_runners([], close=True)

    def _advance_runners(self, frames: list[np.ndarray], close: bool) -> Chunk:
        """Push `frames` to every runner that has begun, and return the frames that are final in all."""
        start, buffer_starts = self._final_count, {}
        for reference, runner in self._runners.items():
            if reference < self.pushed_count:
                new_parts = [chunk.predictions for chunk in runner.push(frames, close=close)]
                self._buffers[reference] = concatenate_predictions([self._buffers[reference], *new_parts])
                buffer_starts[reference] = max(reference, start)
            if runner.extras_like is not None:
                self.extras_like = runner.extras_like
        stops = [first + len(self._buffers[reference].xy) for reference, first in buffer_starts.items()]
        stop = self._final_count = min(stops, default=self.pushed_count)

        predictions = create_empty_predictions(stop - start, len(self.ids), self.extras_like)
        for reference, first in buffer_starts.items():
            if first < stop:
                buffer, columns = (
                    self._buffers[reference],
                    find_indices(self.ids, self._runners[reference].ids),
                )
                predictions.assign(np.s_[first - start :, columns], buffer.select(np.s_[: stop - first]))
                self._buffers[reference] = buffer.select(np.s_[stop - first :])
        return Chunk(np.arange(start, stop), self.ids, predictions)
