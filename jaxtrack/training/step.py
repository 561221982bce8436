"""One training step, as pure functions that a custom loop can call."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from jaxtrack.config import make_unknown_name_error, require
from jaxtrack.inference.scan import track_clip
from jaxtrack.models.base import Model, Params, Slots
from jaxtrack.models.dense import DenseModel
from jaxtrack.ops.trees import frames_of
from jaxtrack.training.batch import Clip, Terms
from jaxtrack.training.config import RunConfig
from jaxtrack.training.losses import LOSSES, get_loss

DEVICE_AXIS = "devices"
DEFAULT_RUN = RunConfig()


class TrainState(NamedTuple):
    """The content of a checkpoint. The field names are its stored keys."""

    params: Params
    optimiser: Any
    """The Optax state of the trainable parameters."""


def compute_batch_loss(
    model: Model, params: Params, batch: Clip, run: RunConfig = DEFAULT_RUN
) -> tuple[Float[Array, ""], Terms]:
    """Return the mean loss and its terms. Every clip has the same weight, however the batch is split."""
    loss_function = LOSSES[run.loss] if run.loss else get_loss(model)

    def compute_clip_terms(clip: Clip) -> Terms:
        point_indices = jnp.arange(len(clip.query_frame))
        has_position = clip.labelled & jnp.isfinite(clip.xy).all(-1)
        if isinstance(model, DenseModel):  # A dense model tracks only the pixels of the first frame.
            clip = clip._replace(query_frame=0 * point_indices)
            has_position = has_position & clip.visible[0]
        # An unknown position may be NaN, which would reach the gradient through a masked loss.
        xy = jnp.where(has_position[..., None], clip.xy, 0)
        has_query = has_position[clip.query_frame, point_indices]
        queries = Slots(xy[clip.query_frame, point_indices], clip.query_frame, has_query)
        estimates = track_clip(model, params, clip.frames, queries, run.rematerialise)
        known_hidden = None if clip.known_hidden is None else clip.known_hidden & has_query
        clip = clip._replace(xy=xy, labelled=has_position & has_query, known_hidden=known_hidden)
        return loss_function(estimates, clip)

    if len(batch.frames) == 1:  # On a CPU, a batch axis of length 1 slows some operations.
        terms = compute_clip_terms(jax.tree.map(lambda array: jnp.asarray(array[0]), batch))
    else:
        terms = jax.tree.map(jnp.mean, jax.vmap(compute_clip_terms)(batch))
    return jnp.stack(list(terms.values())).sum(), terms


def select_trainable_params(model: Model, run: RunConfig, params: Params) -> Params:
    """Return the parameters that are not frozen. Only these have gradients and optimizer state."""
    flat_params = flatten_dict(params)
    prefixes = {path: {"/".join(path[: depth + 1]) for depth in range(len(path))} for path in flat_params}
    known_prefixes = sorted(set().union(*prefixes.values()))
    trainable = dict(flat_params)
    for rule in (*run.frozen, *model.frozen):
        prefix = rule.removeprefix("!")
        if prefix not in known_prefixes:
            candidates = [name for name in known_prefixes if name.count("/") <= prefix.count("/")]
            raise make_unknown_name_error("path in run.frozen", prefix, candidates)
        matches = {path: param for path, param in flat_params.items() if prefix in prefixes[path]}
        if rule.startswith("!"):
            trainable |= matches
        else:
            trainable = {path: param for path, param in trainable.items() if path not in matches}
    require(bool(trainable), f"run.frozen = {list(run.frozen)} leaves nothing to train.")
    return unflatten_dict(trainable)


def merge_params(params: Params, replacements: Params) -> Params:
    """Return `params` with the leaves of `replacements` substituted."""
    return unflatten_dict(flatten_dict(params) | flatten_dict(replacements))


def compute_gradients(model: Model, run: RunConfig, params: Params, batch: Clip) -> tuple[Params, Terms]:
    """Return the gradients of the trainable parameters, and the loss terms, for one micro-batch."""
    (loss, terms), grads = jax.value_and_grad(
        lambda trainable: compute_batch_loss(model, merge_params(params, trainable), batch, run), has_aux=True
    )(select_trainable_params(model, run, params))
    return grads, {"loss": loss, **terms}


def apply_gradients(
    optimizer: optax.GradientTransformation,
    state: TrainState,
    sums: tuple[Params, Terms],
    micro_batch_count: Float[Any, ""],
) -> tuple[TrainState, Terms]:
    """Average the gradients over devices and apply one optimizer update, under a `pmap` over `DEVICE_AXIS`.

    `state` holds only the trainable parameters, and is returned unchanged if the loss, gradient or update is
    non-finite. `sums` are the gradients and terms, summed over this device's `micro_batch_count` batches.
    """
    grads, terms = jax.tree.map(lambda total: total / micro_batch_count, jax.lax.pmean(sums, DEVICE_AXIS))
    updates, opt_state = optimizer.update(grads, state.optimiser, state.params)
    new_state = TrainState(optax.apply_updates(state.params, updates), opt_state)  # type: ignore[arg-type]
    gradient_norm = optax.tree.norm(grads)
    is_finite = jnp.isfinite(terms["loss"] + gradient_norm + optax.tree.norm(updates))
    state = jax.tree.map(lambda new, old: jnp.where(is_finite, new, old), new_state, state)
    return state, {**terms, "gradient_norm": jnp.where(is_finite, gradient_norm, jnp.nan)}


def build_train_step(
    model: Model, optimizer: optax.GradientTransformation, run: RunConfig = DEFAULT_RUN
) -> Callable[[TrainState, Clip], tuple[TrainState, Terms]]:
    """Build a function that runs one step on all devices, given a state and this process's part of a batch.

    The loop over micro-batches runs in Python: on a CPU, the gradient of a convolution takes 30 times as
    long inside a compiled loop.
    """
    device_count = jax.local_device_count()
    parallel_compute = jax.pmap(partial(compute_gradients, model, run), in_axes=(None, 0))
    parallel_add = jax.pmap(optax.tree.add, donate_argnums=0)
    parallel_apply = jax.pmap(
        partial(apply_gradients, optimizer), DEVICE_AXIS, in_axes=(None, 0, None), out_axes=None
    )

    def train_step(state: TrainState, batch: Clip) -> tuple[TrainState, Terms]:
        clips_per_device = len(batch.frames) // device_count
        max_size = run.micro_batch or clips_per_device
        micro_batch_size = max(size for size in range(1, max_size + 1) if clips_per_device % size == 0)
        micro_batch_count = clips_per_device // micro_batch_size
        micro_batches = jax.tree.map(
            lambda array: array.reshape(-1, device_count, micro_batch_size, *array.shape[1:]), batch
        )
        results = (
            parallel_compute(state.params, frames_of(micro_batches, index))
            for index in range(micro_batch_count)
        )
        sums = reduce(parallel_add, results)
        trainable = TrainState(select_trainable_params(model, run, state.params), state.optimiser)
        trainable, terms = parallel_apply(trainable, sums, np.float32(micro_batch_count))
        return TrainState(merge_params(state.params, trainable.params), trainable.optimiser), terms

    return train_step


def replicate_state(state: TrainState) -> TrainState:
    """Give `state` the sharding that the train step returns. With any other, the step compiles twice."""
    replicate = jax.pmap(lambda state, _: state, DEVICE_AXIS, in_axes=(None, 0), out_axes=None)
    return replicate(state, jnp.zeros(jax.local_device_count()))
