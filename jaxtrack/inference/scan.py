"""The loop that training and tracking share: `lax.scan` over a model's windows.

Window j covers `model.window` frames from frame j × `model.hop`. Every function here is pure, and
works under `jit` (with the model static), `vmap`, `pmap` and `grad`.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Num

from jaxtrack.backend import get_backend
from jaxtrack.models.base import Estimates, Features, Model, Params, Slots, State
from jaxtrack.ops.coordinates import is_in_bounds
from jaxtrack.ops.trees import frames_of, get_length

MAX_REMATERIALIZED_FRAMES = 8


def scan(
    model: Model,
    params: Params,
    state: State,
    features: Features,
    queries: Slots,
    rematerialise: bool = False,
) -> tuple[State, Estimates]:
    """Call `model.step` on every complete window in `features`.

    To continue, call again with the returned state, and with features that begin with the last
    `model.overlap` frames of these.

    Args:
        model: The model to run.
        params: Its parameters.
        state: The result of `model.start`, or of an earlier `scan`.
        features: Encoded and linked frames.
        queries: The slots, with `frame` relative to the first frame of `features`.
        rematerialise: Recompute each window in the backward pass, which then stores only one window's values.

    Returns:
        The state after the last window, and estimates with the axes `[windows, window, slots, ...]`.
    """
    window_count = (get_length(features) - model.overlap) // model.hop

    def split_windows(array: Array) -> Array:
        if not model.overlap:
            return array[: window_count * model.hop].reshape(window_count, model.hop, *array.shape[1:])
        offsets = range(0, window_count * model.hop, model.hop)
        return jnp.stack([array[offset : offset + model.window] for offset in offsets])

    def step(state: State, window: tuple[Array, Features]) -> tuple[State, Estimates]:
        start, window_features = window
        return model.step(params, state, window_features, queries._replace(frame=queries.frame - start))

    starts = model.hop * jnp.arange(window_count)
    body = jax.checkpoint(step, prevent_cse=window_count == 1) if rematerialise else step
    return jax.lax.scan(body, state, (starts, jax.tree.map(split_windows, features)))


def get_padded_length(model: Model, frame_count: int) -> int:
    """Return the number of frames in the fewest complete windows that cover `frame_count` frames."""
    return model.overlap + model.hop * max(1, math.ceil((frame_count - model.overlap) / model.hop))


def get_final_indices(
    model: Model, window_count: int, *, opening: bool, closing: bool
) -> tuple[Int[np.ndarray, " F"], Int[np.ndarray, " F"]]:
    """Return the (window, offset) indices that select each frame's final estimate from the output of `scan`.

    `opening` and `closing` state whether these windows include the clip's first and last window.
    """
    is_final = np.zeros((window_count, model.window), bool)
    if model.keep == "first":
        is_final[:, model.overlap :] = True
        is_final[0] |= opening
    else:
        is_final[:, : model.hop] = True
        is_final[-1] |= closing
    window, offset = is_final.nonzero()
    return window, offset


def track_clip(
    model: Model, params: Params, frames: Num[Array, "T H W 3"], queries: Slots, rematerialise: bool = False
) -> Estimates:
    """Track forward through a whole clip, without resizing it.

    Args:
        model: The model to run.
        params: Its parameters.
        frames: RGB values from 0 to 255. They are padded on the bottom and right to a size that the model
            accepts.
        queries: The slots, in the pixels and frame indices of `frames`.
        rematerialise: Recompute the encoder and each window in the backward pass, to save memory.

    Returns:
        Estimates, including their `extras`, with the axes `[T, slots, ...]`. Their `trace` keeps the axes
        that `scan` returns.
    """
    model, frame_size = model.for_clip(len(frames)), (frames.shape[1], frames.shape[2])
    frames = _pad_frames(model, frames)
    encode = partial(model.encode, params, context=model.prepare(params, frames[0]))
    features = _encode_rematerialized(encode, frames) if rematerialise else encode(frames)
    features = model.link(features, frames_of(features, slice(1)))
    state = model.start(params, frames_of(features, slice(1)), len(queries.xy))
    padding = get_padded_length(model, len(frames)) - len(frames)
    if padding:
        features = jax.tree.map(
            lambda array: jnp.concatenate([array, array[-1:].repeat(padding, 0)]), features
        )
    _, windows = scan(model, params, state, features, queries, rematerialise)
    final_indices = get_final_indices(model, len(windows.xy), opening=True, closing=True)
    window, offset = frames_of(final_indices, slice(len(frames)))
    estimates = jax.tree.map(lambda array: array[window, offset], windows._replace(trace=None))
    logits = estimates.visible_logits
    if frames.shape[1:3] != frame_size:  # A point in the padding is out of the frame.
        logits = jnp.where(is_in_bounds(estimates.xy, frame_size), logits, -jnp.abs(logits) - 3)
    return estimates._replace(visible_logits=logits, trace=windows.trace)


def _pad_frames(model: Model, frames: Num[Array, "T H W 3"]) -> Num[Array, "T h w 3"]:
    """Repeat the last row and column up to `model.smallest_side` and a multiple of `model.size_multiple`."""
    bottom, right = (
        math.ceil(max(side, model.smallest_side) / model.size_multiple) * model.size_multiple - side
        for side in frames.shape[1:3]
    )
    return jnp.pad(frames, [(0, 0), (0, bottom), (0, right), (0, 0)], "edge") if bottom or right else frames


def _encode_rematerialized(encode: Callable[[Array], Features], frames: Num[Array, "T H W 3"]) -> Features:
    """Return `encode(frames)`, with a backward pass that stores the values of only a few frames at a time."""
    block_size = max(size for size in range(1, MAX_REMATERIALIZED_FRAMES + 1) if len(frames) % size == 0)
    # On a CPU, XLA's convolution gradient takes 30 times as long inside a loop.
    _, features = jax.lax.scan(
        lambda _, block: (None, jax.checkpoint(encode)(block)),
        None,
        frames.reshape(-1, block_size, *frames.shape[1:]),
        unroll=get_backend().cpu_workarounds,
    )
    return jax.tree.map(lambda array: array.reshape(len(frames), *array.shape[2:]), features)
