"""The slots that hold a pass's queries, and the model's state for them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float32, Int, Shaped

from jaxtrack.backend import get_backend, jit_for_backend
from jaxtrack.config import require
from jaxtrack.inference.replicas import Replicas
from jaxtrack.inference.scan import scan
from jaxtrack.models.base import Estimates, Features, Model, Params, Slots, State
from jaxtrack.ops.trees import (
    concatenate_trees,
    frames_of,
    from_named_leaves,
    get_length,
    select,
    to_named_leaves,
)
from jaxtrack.types import Predictions

MIN_JOINT_SLOTS = 16


class SupportPoints(NamedTuple):
    """Points that are tracked only to give a joint model context, in the model's pixels."""

    grid: Float32[np.ndarray, "G 2"]
    offsets: Float32[np.ndarray, "L 2"]
    """The positions of each query's local support, relative to the query."""
    one_at_a_time: bool

    def count_slots(self, query_count: int) -> int:
        """Return how many points go through the model together when there are `query_count` queries."""
        queries_per_group = 1 if self.one_at_a_time else query_count
        return queries_per_group * (1 + len(self.offsets)) + len(self.grid)


class Windows(NamedTuple):
    """One group's outputs for J windows of S frames, on the device."""

    packed: Float32[Array, "J S packed"]
    """Positions, visibility and confidence, concatenated for one transfer to the host."""
    extras: dict[str, Shaped[Array, "..."]]


class SlotTable:
    """Assigns queries to slots by id, and pads the slot count so that few shapes are compiled.

    A group is a range of slots that go through the model together. Independent points run in groups of the
    backend's `group_sizes`. Joint points share one group, which grows. With `one_at_a_time`, each query has
    a group for itself and its support points. Groups are assigned to the devices round-robin.
    """

    def __init__(self, model: Model, replicas: Replicas, support: SupportPoints) -> None:
        self.model, self._replicas, self._support = model, replicas, support
        self._group_sizes: tuple[int, ...] = ()
        """Empty for one group that grows."""
        if support.one_at_a_time:
            self._group_sizes = (support.count_slots(1),)
        elif model.independent:
            self._group_sizes = get_backend().group_sizes
        self._queries = Slots(np.zeros((0, 2), np.float32), np.zeros(0, np.int32), np.zeros(0, bool))
        self._groups: list[slice] = []
        self._states: list[State] = []
        """For each group. It is None until the group first runs."""
        self._first_features: Features = None
        self.ids = np.zeros(0, np.int64)
        """The queries' ids, in the order in which they were added."""
        slots_per_query = support.count_slots(1) if support.one_at_a_time else 1 + len(support.offsets)
        self._owned_slots = np.zeros((0, slots_per_query), int)
        """For each of `ids`, the query's slot and then those of its own support points."""

    def __len__(self) -> int:
        return len(self._queries.used)

    @property
    def group_count(self) -> int:
        return len(self._groups)

    @property
    def query_slots(self) -> Int[np.ndarray, " N"]:
        """The slot of each of `ids`."""
        return self._owned_slots[:, 0]

    def add(
        self,
        ids: Int[np.ndarray, " N"],
        xy: Float32[np.ndarray, "N 2"],
        frames: Int[np.ndarray, " N"],
        support_frame: int,
    ) -> None:
        """Put queries, and their support points on `support_frame`, in free slots."""
        support = self._support
        parts = [xy[:, None], xy[:, None] + support.offsets]
        if support.one_at_a_time:
            parts.append(np.tile(support.grid, (len(xy), 1, 1)))
        # Sorting by frame collects late queries in the same groups, which stay idle until they begin.
        order = np.argsort(frames, kind="stable") if self._group_sizes else np.arange(len(xy))
        owned_xy = np.concatenate(parts, 1)[order]
        owned_frames = np.full(owned_xy.shape[:2], support_frame)
        owned_frames[:, 0] = frames[order]
        adds_shared_grid = not support.one_at_a_time and not len(self)
        shared_xy = support.grid if adds_shared_grid else support.grid[:0]
        slots = self._fill_free_slots(
            np.concatenate([owned_xy.reshape(-1, 2), shared_xy]),
            np.concatenate([owned_frames.ravel(), np.full(len(shared_xy), support_frame)]),
        )
        owned_slots = slots[: owned_frames.size].reshape(owned_frames.shape)
        self._owned_slots = np.concatenate([self._owned_slots, owned_slots[order.argsort()]])
        self.ids = np.append(self.ids, ids)

    def remove(self, ids: Int[np.ndarray, " N"]) -> None:
        """Free the slots of these queries and of their own support points."""
        is_removed = np.isin(self.ids, ids)
        self._queries.used[self._owned_slots[is_removed]] = False
        self.ids, self._owned_slots = self.ids[~is_removed], self._owned_slots[~is_removed]

    def advance(self, features: Features, start: int) -> list[tuple[slice, Windows]]:
        """Scan the windows in `features`, which begin at frame `start`. Idle groups have no output."""
        if not start:
            self._first_features = get_first_frame(features)
        results, replica_features = [], {}
        for index, group in enumerate(self._groups):
            queries, replica = self._copy_queries(group, start), self._get_replica(index)
            if not (queries.used & (queries.frame < get_length(features))).any():
                continue
            if replica not in replica_features:
                replica_features[replica] = self._replicas.copy_to_replica(features, replica)
            state = self._states[index]
            if state is None:
                state = self._create_state(len(queries.xy), replica)
            params = self._replicas[replica]
            state, windows = _scan(self.model, params, state, replica_features[replica], queries)
            self._states[index] = None if self.model.offline else state
            results.append((group, windows))
        return results

    def get_single_group(self, start: int) -> tuple[State, Slots]:
        """Return the only group's state, which is None at frame 0, and its queries relative to `start`."""
        (group,), (state,) = self._groups, self._states
        if start and state is None:
            state = self._create_state(len(self))
        return state, self._copy_queries(group, start)

    def set_single_group(self, state: State, chunk_first_features: Features) -> None:
        """Store the state after a chunk that the caller has scanned."""
        self._states = [state]
        if self._first_features is None:
            self._first_features = chunk_first_features

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return host copies of everything that `load_state_dict` needs."""
        arrays = to_named_leaves(self._queries, "slots") | to_named_leaves(self._first_features, "first")
        for index, state in enumerate(self._states):
            arrays |= to_named_leaves(state, f"group{index}")
        groups = np.array([[group.start, group.stop] for group in self._groups])
        return arrays | {"ids": self.ids, "owned_slots": self._owned_slots, "groups": groups}

    def load_state_dict(self, arrays: Mapping[str, np.ndarray], features_like: Features) -> None:
        """Restore a `state_dict`. `features_like` has the structure and dtypes of one frame's features."""
        self.ids, self._owned_slots = arrays["ids"], arrays["owned_slots"]
        self._queries = from_named_leaves(self._queries, arrays, "slots")
        self._first_features = from_named_leaves(features_like, arrays, "first")
        self._groups = [slice(*bounds) for bounds in arrays["groups"].tolist()]
        start = functools.partial(self.model.start, slots=1)
        state_like = jax.eval_shape(start, self._replicas[0], features_like)
        self._states = [
            from_named_leaves(state_like, arrays, f"group{index}") for index in range(len(self._groups))
        ]

    def _fill_free_slots(
        self, xy: Float32[np.ndarray, "N 2"], frames: Int[np.ndarray, " N"]
    ) -> Int[np.ndarray, " N"]:
        """Write points to the first free slots, reset the state of those slots, and return them."""
        self._reserve_slots(int(self._queries.used.sum()) + len(xy))
        slots = np.flatnonzero(~self._queries.used)[: len(xy)]
        self._queries.xy[slots], self._queries.frame[slots], self._queries.used[slots] = xy, frames, True
        is_filled = np.isin(np.arange(len(self)), slots)
        for index, (group, state) in enumerate(zip(self._groups, self._states, strict=True)):
            if state is not None and is_filled[group].any():
                empty_state = self._create_state(get_length(state), self._get_replica(index))
                self._states[index] = _select(is_filled[group], empty_state, state)
        return slots

    def _reserve_slots(self, slot_count: int) -> None:
        """Add groups, or grow the only group, until there are at least `slot_count` slots."""
        old_count = len(self)
        if slot_count <= old_count:
            return
        if self._group_sizes:
            stop, slots_per_device = old_count, -(-(slot_count - old_count) // len(self._replicas))
            while stop < slot_count:
                required = min(slot_count - stop, slots_per_device)
                size = next((size for size in self._group_sizes if size >= required), self._group_sizes[-1])
                self._groups.append(slice(stop, stop + size))
                self._states.append(None)
                stop += size
        else:
            # The grid is added after padding, so that a round number of queries needs no padding.
            grid_count = len(self._support.grid)
            stop = get_padded_count(slot_count - grid_count) + grid_count
            state = self._states[0] if self._states else None
            if state is not None:
                state = concatenate_trees([state, self._create_state(stop - old_count)])
            self._groups, self._states = [slice(0, stop)], [state]
        self._queries = jax.tree.map(lambda array: _append_zeros(array, stop - old_count), self._queries)

    def _copy_queries(self, group: slice, start: int) -> Slots:
        queries = jax.tree.map(lambda array: array[group].copy(), self._queries)
        return queries._replace(frame=queries.frame - start)

    def _get_replica(self, group_index: int) -> int:
        return group_index % len(self._replicas)

    def _create_state(self, slot_count: int, replica: int = 0) -> State:
        features = self._replicas.copy_to_replica(self._first_features, replica)
        return _start(self.model, self._replicas[replica], features, slot_count)


def get_padded_count(point_count: int) -> int:
    """Round up to one of 16, 20, 24, 28, 32, 40, …: four sizes per doubling, and at most 64 apart."""
    point_count = max(point_count, MIN_JOINT_SLOTS)
    step = min(2 ** (point_count.bit_length() - 3), 64)
    return -(-point_count // step) * step


@jax.jit
def get_first_frame(features: Features) -> Features:
    return frames_of(features, slice(1))


def scan_windows(
    model: Model, params: Params, state: State, features: Features, queries: Slots
) -> tuple[State, Windows]:
    """Run `scan`, and convert its logits to the outputs that the host needs."""
    state, estimates = scan(model, params, state, features, queries)
    confidence = jax.nn.sigmoid(estimates.confidence_logits)
    return state, pack_windows(estimates.xy, model.visible(estimates), confidence, convert_extras(estimates))


def convert_extras(estimates: Estimates) -> dict[str, Shaped[Array, "..."]]:
    """Check the names and shapes of `estimates.extras`, and return them with floats as float32."""
    shape, extras = estimates.visible_logits.shape, {}
    for name, array in (estimates.extras or {}).items():
        require(
            name.isidentifier() and array.shape[: len(shape)] == shape,
            f"Estimates.extras must map identifiers to arrays whose shapes begin with {list(shape)}, "
            f"as visible_logits does, got {name!r} with the shape {list(array.shape)}.",
        )
        extras[name] = array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
    return extras


def pack_windows(
    xy: Float[Array, "J S N 2"],
    visible: Bool[Array, "J S N"],
    confidence: Float[Array, "J S N"],
    extras: dict[str, Any] | None = None,
) -> Windows:
    packed = jnp.concatenate([xy.reshape(*xy.shape[:2], -1), visible, confidence], -1, jnp.float32)
    return Windows(packed, extras or {})


def fetch_windows(
    windows: Windows, window: Int[np.ndarray, " F"], offset: Int[np.ndarray, " F"]
) -> Predictions[np.ndarray]:
    """Wait for `windows`, and unpack the frames at the indices `[window, offset]` on the host."""
    rows = jax.tree.map(lambda array: np.asarray(array)[window, offset], windows)
    slot_count = rows.packed.shape[1] // 4
    xy, visible, confidence = np.split(rows.packed, [2 * slot_count, 3 * slot_count], axis=1)
    return Predictions(xy.reshape(len(xy), slot_count, 2), visible > 0, confidence, extras=rows.extras)


def _append_zeros(array: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([array, np.zeros((count, *array.shape[1:]), array.dtype)])


@jit_for_backend(static_argnums=(0, 3))
def _start(model: Model, params: Params, features: Features, slot_count: int) -> State:
    return model.start(params, features, slot_count)


_scan = jit_for_backend(static_argnums=0, donate_argnums=2)(scan_windows)
_select = jax.jit(select)
