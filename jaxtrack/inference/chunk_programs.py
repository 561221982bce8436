"""The compiled programs that turn a chunk of frames into features, or directly into tracks."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Num

from jaxtrack.backend import Backend, get_backend, jit_for_backend
from jaxtrack.inference.scan import track_clip
from jaxtrack.inference.slots import MIN_JOINT_SLOTS, Windows, convert_extras, get_first_frame, scan_windows
from jaxtrack.models.base import Features, Model, Params, Slots, State
from jaxtrack.ops.trees import concatenate_trees, frames_of


@jit_for_backend(static_argnums=0)
def prepare_context(model: Model, params: Params, frame: Num[Array, "H W 3"]) -> Any:
    return model.prepare(params, frame)


@jit_for_backend(static_argnums=0)
def encode_chunk(model: Model, params: Params, frames: Num[Array, "T H W 3"], context: Any) -> Features:
    return model.encode(params, frames, context)


@jit_for_backend(static_argnums=0, donate_argnums=1, keep_unused=True)
def link_chunk(model: Model, features: Features, previous: Features) -> tuple[Features, Features]:
    """Return the linked features, and their last frame, which is `previous` for the next chunk."""
    features = model.link(features, previous)
    return features, frames_of(features, slice(-1, None))


@jit_for_backend(static_argnums=1)
def join_chunks(chunks: list[Features], overlap: int) -> tuple[Features, Features]:
    """Return the concatenated features, and their last `overlap` frames."""
    features = concatenate_trees(chunks)
    return features, frames_of(features, slice(-overlap, None))


@jit_for_backend(static_argnums=0, donate_argnums=5)
def track_chunk(
    model: Model,
    params: Params,
    frames: Num[Array, "T H W 3"],
    context: Any,
    previous: Features,
    state: State,
    queries: Slots,
    is_first: Bool[Array, ""] | bool,
) -> tuple[Features, Features, State, Windows]:
    """Encode, link and scan. Return the first and last frames' features, the state and the outputs.

    With `is_first`, the values of `previous` and `state` are ignored. It is a run-time argument, so
    the first chunk compiles no program of its own.
    """
    select_initial = functools.partial(jax.tree.map, functools.partial(jnp.where, is_first))
    features = _encode_cached(model, get_backend(), params, frames, context)
    features = model.link(features, select_initial(get_first_frame(features), previous))
    first = get_first_frame(features)
    state = select_initial(model.start(params, first, len(queries.xy)), state)
    last = frames_of(features, slice(-1, None))
    return first, last, *scan_windows(model, params, state, features, queries)


@jit_for_backend(static_argnums=(0, 4))
def create_placeholders(
    model: Model, params: Params, frames: Num[Array, "T H W 3"], context: Any, slot_count: int
) -> tuple[Features, State]:
    """Return zeros shaped like `previous` and `state` in `track_chunk`. The encoder is dead code here."""
    first = get_first_frame(_encode_cached(model, get_backend(), params, frames, context))
    return jax.tree.map(jnp.zeros_like, (first, model.start(params, first, slot_count)))


@functools.partial(jax.jit, static_argnums=0)
def compute_extras(model: Model, params: Params, frame: Num[Array, "H W 3"]) -> dict[str, Any]:
    """Return the extra outputs for a window of copies of `frame`. It is only traced, by `eval_shape`."""
    count = MIN_JOINT_SLOTS
    queries = Slots(jnp.zeros((count, 2)), jnp.zeros(count, int), jnp.ones(count, bool))
    return convert_extras(track_clip(model, params, frame[None].repeat(model.window, 0), queries))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _encode_cached(
    model: Model, backend: Backend, params: Params, frames: Num[Array, "T H W 3"], context: Any
) -> Features:
    """Trace the encoder once for both callers. `backend` is only part of the cache key."""
    return model.encode(params, frames, context)
