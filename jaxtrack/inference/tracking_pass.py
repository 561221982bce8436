"""Executing one `PassPlan`: decoding its frames, and adding and removing its queries as they are due."""

import itertools
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxtrack.backend import get_backend
from jaxtrack.errors import DamagedError
from jaxtrack.inference.refill import REFILL_INTERVAL_FRAMES, RefillGrid
from jaxtrack.inference.runner import Chunk, ChunkRunner, RunnerConfig, find_indices
from jaxtrack.inference.schedule import PassPlan
from jaxtrack.inference.transform import FrameTransform
from jaxtrack.io.video import Video
from jaxtrack.threads import prefetch

PREFETCH_FRAME_COUNT = 20
CHUNKS_PER_INTERVAL = 16
"""The device is idle for a moment between intervals, so an interval has several chunks."""


@dataclass(frozen=True, eq=False)
class PassInputs:
    """What all passes of one job share."""

    runner_config: RunnerConfig
    video: Video
    transform: FrameTransform
    refill_grid: RefillGrid | None = None


class PassOutput(NamedTuple):
    chunk: Chunk
    """In the video's frame indices and pixels."""
    is_kept: Bool[np.ndarray, "F N"]
    """Whether each prediction lies in its query's segment."""
    columns: Int[np.ndarray, " N"]
    """The output column of each query."""


class TrackingPass:
    """A pass in progress. Call `advance` until `is_finished`, and then `close`.

    It advances by intervals of frames. Between them, queries are added and removed, and it can be saved.
    """

    def __init__(
        self, inputs: PassInputs, plan: PassPlan, state: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """Start the pass, or resume it from `state`, a `state_dict`."""
        self._inputs, self._plan = inputs, plan
        self._runner = ChunkRunner(inputs.runner_config)
        self.queries = plan.queries.copy()
        """The plan's queries, followed by any that refilling has added."""
        self.final_count = 0
        """The number of frames whose predictions have been yielded."""
        self.is_finished = False
        self.decode_error: DamagedError | None = None
        """The error that ended the pass early, if any."""
        self._is_covered = np.ones(inputs.refill_grid.side**2 if inputs.refill_grid else 0, bool)
        if state:
            self.queries, self._is_covered = state["queries"], state["is_covered"]
            self.final_count = int(state["final_count"])
            black_frame = np.zeros((inputs.video.height, inputs.video.width, 3), np.uint8)
            self._runner.load_state_dict(state, inputs.transform.resize(black_frame))
        self._frames = self._read_frames(plan.frames[self._runner.pushed_count :])

    @property
    def can_checkpoint(self) -> bool:
        """Whether the pass could resume from `state_dict`: it has output, and more than a window remains."""
        remaining_count = len(self._plan.frames) - self._runner.pushed_count
        return not self.is_finished and self.final_count > 0 and remaining_count > self._runner.model.window

    def advance(self) -> Iterator[PassOutput]:
        """Process the next interval of frames, and yield the predictions that become final."""
        runner, frame_count = self._runner, len(self._plan.frames)
        interval = CHUNKS_PER_INTERVAL * get_backend().chunk_frames
        if self._inputs.refill_grid:
            interval = REFILL_INTERVAL_FRAMES
        stop = (runner.pushed_count // interval + 1) * interval
        self._update_queries(stop)
        frames, is_last = itertools.islice(self._frames, stop - runner.pushed_count), stop >= frame_count
        yield from self._convert_chunks(runner.push(frames, close=is_last))
        is_truncated = not is_last and runner.pushed_count < stop
        if is_truncated:
            yield from self._convert_chunks(runner.push([], close=True))
        self.is_finished = is_last or is_truncated

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            "queries": self.queries,
            "is_covered": self._is_covered,
            "final_count": np.array(self.final_count),
            **self._runner.state_dict(),
        }

    def close(self) -> None:
        """Stop the decoding thread."""
        self._frames.close()

    def _read_frames(self, indices: range) -> Generator[np.ndarray, None, None]:
        video, resize = self._inputs.video, self._inputs.transform.resize
        read = video.reversed_frames if self._plan.is_backward else video.frames
        try:
            frames = itertools.islice(read(indices.start, resize), len(indices))
            yield from prefetch(frames, PREFETCH_FRAME_COUNT)
        except DamagedError as error:
            self.decode_error = error

    def _update_queries(self, stop: int) -> None:
        """Refill, remove the queries that have ended, and add those that are due before frame `stop`."""
        runner, start = self._runner, self._runner.pushed_count
        active_rows = find_indices(self.queries["id"], runner.ids)
        if grid := self._inputs.refill_grid:
            frames = range(start, len(self._plan.frames))
            self.queries = grid.add_queries(
                self.queries, self._is_covered, active_rows, self.final_count, frames
            )
            self._is_covered[:] = True
        if (has_ended := self.queries["stop"][active_rows] <= self.final_count).any():
            runner.remove(runner.ids[has_ended])
        due = self.queries[(self.queries["add_frame"] >= start) & (self.queries["add_frame"] < stop)]
        if len(due):
            xy = self._inputs.transform.to_model(due["xy"])
            runner.add(due["id"], xy, due["frame"], self._plan.support_frame)

    def _convert_chunks(self, chunks: Iterator[Chunk]) -> Iterator[PassOutput]:
        rows = find_indices(self.queries["id"], self._runner.ids)
        queries, video_frames = self.queries[rows], self._plan.frames
        for chunk in chunks:
            if not len(chunk.frames):
                continue
            self.final_count = int(chunk.frames[-1]) + 1
            frames = chunk.frames[:, None]
            predictions = self._inputs.transform.to_video(
                chunk.predictions, frames - queries["frame"], queries["xy"], self._runner.model.offline
            )
            if grid := self._inputs.refill_grid:
                # A query that has not begun counts as visible, so that its cell is not refilled twice.
                is_counted = predictions.visible[-1] | (queries["frame"] >= self.final_count)
                self._is_covered, oldest = grid.find_coverage(predictions.xy[-1, is_counted])
                self.queries["last_useful_frame"][rows[is_counted][oldest]] = self.final_count
            chunk = Chunk(video_frames.start + video_frames.step * chunk.frames, chunk.ids, predictions)
            yield PassOutput(
                chunk, (frames >= queries["start"]) & (frames < queries["stop"]), queries["column"]
            )
