"""Running the scan on one chunk of frames after another, so that a video may have any length."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float32, Int, Num

from jaxtrack.backend import get_backend
from jaxtrack.inference.chunk_programs import (
    create_placeholders,
    encode_chunk,
    join_chunks,
    link_chunk,
    track_chunk,
)
from jaxtrack.inference.replicas import Replicas
from jaxtrack.inference.scan import get_final_indices, get_padded_length
from jaxtrack.inference.slots import SlotTable, SupportPoints, Windows, fetch_windows, get_first_frame
from jaxtrack.models.base import Features, Model
from jaxtrack.ops.trees import frames_of, from_named_leaves, to_named_leaves
from jaxtrack.types import Predictions, create_empty_predictions


@dataclass(frozen=True, eq=False)
class RunnerConfig:
    """What all runners of one video share."""

    model: Model
    replicas: Replicas
    support: SupportPoints
    context: Any = None
    """The result of `model.prepare` on the video's first frame."""


class Chunk(NamedTuple):
    """Final predictions for F frames and N queries. Before a query's frame they are meaningless."""

    frames: Int[np.ndarray, " F"]
    ids: Int[np.ndarray, " N"]
    predictions: Predictions


class _Launch(NamedTuple):
    """Outputs that the device may still be computing, and the indices of the final estimates in them."""

    groups: list[tuple[slice, Windows]]
    start: int
    window: Int[np.ndarray, " F"]
    offset: Int[np.ndarray, " F"]


class ChunkRunner:
    """Runs a model on the frames that are pushed, for the queries that were added.

    Frames and positions are in the model's pixels. Frame indices count from the first frame pushed.
    """

    def __init__(self, config: RunnerConfig) -> None:
        model = config.model
        self.pushed_count = 0
        self.extras_like: dict[str, Any] | None = None
        """Arrays with the trailing shapes and dtypes of the extra outputs. None until the model has run."""
        self._params, self._context = config.replicas[0], config.context
        self._slots = SlotTable(model, config.replicas, config.support)
        self._backend = get_backend()
        # Any other model's window takes much longer than its launch, so larger chunks would only add shapes.
        is_batched = model.independent and not (model.overlap or model.offline)
        self._windows_per_chunk = max(1, self._backend.chunk_frames // model.hop) if is_batched else 1
        self._can_fuse = is_batched and self._backend.fuse_programs
        self._buffered_frames: list[np.ndarray] = []
        self._window_start = 0
        """The first frame of the next window."""
        self._overlap_features: Features = None
        self._previous_features: Features = None
        """Those of the last frame encoded, for `model.link`."""
        self._last_launch: _Launch | None = None

    @property
    def model(self) -> Model:
        return self._slots.model

    @property
    def ids(self) -> Int[np.ndarray, " N"]:
        """The ids of the current queries, in the order of a chunk's columns."""
        return self._slots.ids

    def add(
        self,
        ids: Int[np.ndarray, " N"],
        xy: Float32[np.ndarray, "N 2"],
        frames: Int[np.ndarray, " N"],
        support_frame: int = 0,
    ) -> None:
        """Add queries on frames not yet pushed. Support points start on the next frame or `support_frame`."""
        self._slots.add(ids, xy, frames, max(support_frame, self.pushed_count))

    def remove(self, ids: Int[np.ndarray, " N"]) -> None:
        """Remove the queries with these ids. Unknown ids are ignored."""
        self._slots.remove(ids)

    def push(self, frames: Iterable[Num[np.ndarray, "H W 3"]], *, close: bool = False) -> Iterator[Chunk]:
        """Yield predictions as frames become final, and with `close` for all remaining frames.

        Each chunk is launched on the device before the preceding chunk's outputs are fetched.
        """
        pending = None
        for chunk_frames in self._split_chunks(frames, close):
            self._last_launch = self._launch_chunk(chunk_frames)
            if pending:
                yield self._fetch_chunk(pending)
            pending = self._last_launch
        if pending:
            yield self._fetch_chunk(pending)
        if close and (last := self._last_launch):
            # The first hop of the last window's final estimates has been yielded. The rest are final now.
            final_indices = get_final_indices(self.model, 1, opening=False, closing=True)
            window, offset = frames_of(final_indices, slice(self.model.hop, None))
            yield self._fetch_chunk(last._replace(window=last.window[-1] + window, offset=offset))

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return what `load_state_dict` needs. Call it between pushes, after the first chunk."""
        return {
            "pushed_count": np.array(self.pushed_count),
            "window_start": np.array(self._window_start),
            "buffered_frames": np.array(self._buffered_frames),
            **to_named_leaves(self._previous_features, "previous"),
            **to_named_leaves(self._overlap_features, "overlap"),
            **self._slots.state_dict(),
        }

    def load_state_dict(self, arrays: Mapping[str, np.ndarray], frame_like: Num[np.ndarray, "H W 3"]) -> None:
        """Restore a `state_dict`. `frame_like` has the shape and dtype of the frames that are pushed."""
        self.pushed_count, self._window_start = int(arrays["pushed_count"]), int(arrays["window_start"])
        self._buffered_frames = list(arrays["buffered_frames"])
        features_like = jax.eval_shape(self.model.encode, self._params, frame_like[None], self._context)
        self._overlap_features = from_named_leaves(features_like, arrays, "overlap")
        self._previous_features = from_named_leaves(features_like, arrays, "previous")
        self._slots.load_state_dict(arrays, features_like)

    def _split_chunks(self, frames: Iterable[np.ndarray], close: bool) -> Iterator[np.ndarray]:
        """Yield full chunks while they last, then single windows, or with `close` possibly a padded chunk."""
        for frame in frames:
            self._buffered_frames.append(frame)
            self.pushed_count += 1
            if not self.model.offline:
                yield from self._pop_chunks(self._windows_per_chunk)
        if not self.pushed_count:
            return
        if close:
            if not self._window_start:
                self._slots.model = self.model.for_clip(self.pushed_count)
            self._repeat_last_frame(get_padded_length(self.model, self.pushed_count) - self.pushed_count)
            if self._backend.uniform_chunks and self._windows_per_chunk > 1:
                # Padding cannot affect earlier windows, and the state is not used after the last chunk.
                self._repeat_last_frame(self._windows_per_chunk * self.model.hop - len(self._buffered_frames))
                yield from self._pop_chunks(self._windows_per_chunk)
        if close or not self.model.offline:
            yield from self._pop_chunks(1)

    def _repeat_last_frame(self, count: int) -> None:
        self._buffered_frames += self._buffered_frames[-1:] * count

    def _pop_chunks(self, window_count: int) -> Iterator[np.ndarray]:
        """Yield chunks of `window_count` windows while the buffer holds enough frames."""
        while len(self._buffered_frames) >= (length := window_count * self.model.hop + self._count_lead_in()):
            chunk_frames = np.stack(self._buffered_frames[:length])
            del self._buffered_frames[:length]
            yield chunk_frames

    def _count_lead_in(self) -> int:
        """Count the frames that the next chunk needs besides its hops: only the first has an overlap."""
        return 0 if self._window_start else self.model.overlap

    def _launch_chunk(self, frames: Num[np.ndarray, "T H W 3"]) -> _Launch:
        model, start = self.model, self._window_start
        if self._can_fuse and self._slots.group_count == 1:
            groups = self._run_fused_program(frames)
        else:
            groups = self._slots.advance(self._compute_features(frames), start)
        for _, windows in groups:
            for array in jax.tree.leaves(windows):
                array.copy_to_host_async()
            self.extras_like = {
                name: np.empty((0, 0, *array.shape[3:]), array.dtype)
                for name, array in windows.extras.items()
            }
        window_count = (len(frames) - self._count_lead_in()) // model.hop
        self._window_start += window_count * model.hop
        return _Launch(
            groups, start, *get_final_indices(model, window_count, opening=not start, closing=False)
        )

    def _run_fused_program(self, frames: Num[np.ndarray, "T H W 3"]) -> list[tuple[slice, Windows]]:
        inputs, is_first = (self.model, self._params, frames, self._context), not self._window_start
        state, queries = self._slots.get_single_group(self._window_start)
        if is_first:
            self._previous_features, state = create_placeholders(*inputs, len(self._slots))
        first_features, self._previous_features, state, windows = track_chunk(
            *inputs, self._previous_features, state, queries, is_first
        )
        self._slots.set_single_group(state, first_features)
        return [(slice(None), windows)]

    def _compute_features(self, frames: Num[np.ndarray, "T H W 3"]) -> Features:
        """Return the features of the overlap with the previous chunk, followed by those of `frames`."""
        model = self.model
        parts = [] if self._overlap_features is None else [self._overlap_features]
        part_length = model.hop if model.overlap and self._backend.uniform_chunks else len(frames)
        for offset in range(0, len(frames), part_length):
            features = encode_chunk(model, self._params, frames[offset : offset + part_length], self._context)
            if self._previous_features is None:
                self._previous_features = get_first_frame(features)
            features, self._previous_features = link_chunk(model, features, self._previous_features)
            parts.append(features)
        if model.overlap:
            features, self._overlap_features = join_chunks(parts, model.overlap)
        return features

    def _fetch_chunk(self, launch: _Launch) -> Chunk:
        """Wait for `launch`, and select each query's slot. The slots of idle groups are zeros."""
        frames = launch.start + launch.window * self.model.hop + launch.offset
        is_real = frames < self.pushed_count
        by_slot = create_empty_predictions(int(is_real.sum()), len(self._slots), self.extras_like)
        for group, windows in launch.groups:
            by_slot.assign(
                np.s_[:, group], fetch_windows(windows, launch.window[is_real], launch.offset[is_real])
            )
        query_slots = self._slots.query_slots
        return Chunk(frames[is_real], self.ids, by_slot.map_arrays(lambda array: array.take(query_slots, 1)))


def find_indices(ids: Int[np.ndarray, " N"], selected_ids: Int[np.ndarray, " K"]) -> Int[np.ndarray, " K"]:
    """Return the index in `ids`, which are unique, of each of `selected_ids`."""
    order = np.argsort(ids, kind="stable")
    return order[np.searchsorted(ids[order], selected_ids)]
