"""The training step, and the selection of trainable parameters."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal
from support import TINY_COMPACT, TINY_MODELS, make_random_params

from data_pipeline.slide import slide, slide_truth
from jaxtrack import InputError
from jaxtrack.models import Compact
from jaxtrack.training.batch import Clip
from jaxtrack.training.config import RunConfig
from jaxtrack.training.step import (
    TrainState,
    build_train_step,
    compute_batch_loss,
    compute_gradients,
    replicate_state,
    select_trainable_params,
)

XY = np.float32(slide_truth([[0, 10, 10], [0, 30, 20]], 3))
ALL_TRUE = np.ones((1, 3, 2), bool)
BATCH = Clip(slide(3, 32, 48)[None], XY[None], ALL_TRUE, ALL_TRUE, np.array([[0, 1]]))
SGD = optax.sgd(0.01)
train_step = build_train_step(TINY_COMPACT, SGD)


@pytest.fixture(scope="module")
def state():
    params = make_random_params(TINY_COMPACT)
    return replicate_state(TrainState(params, SGD.init(params)))


def test_step_updates_every_parameter_and_lowers_the_loss(state):
    new_state, first_terms = train_step(state, BATCH)
    _, second_terms = train_step(new_state, BATCH)
    assert second_terms["loss"] < first_terms["loss"]
    comparisons = jax.tree.leaves_with_path(jax.tree.map(np.array_equal, state.params, new_state.params))
    assert [jax.tree_util.keystr(path) for path, is_unchanged in comparisons if is_unchanged] == []


@pytest.mark.parametrize("all_hidden", [False, True])
def test_hidden_points_with_nan_labels_give_a_finite_step(state, all_hidden):
    visible = np.full_like(ALL_TRUE, not all_hidden)
    visible[0, 2] = False
    batch = BATCH._replace(visible=visible, xy=np.where(visible[..., None], BATCH.xy, np.nan))
    _, terms = train_step(state, batch)
    assert np.isfinite(list(terms.values())).all()


def test_nonfinite_step_leaves_the_state_unchanged(state):
    new_state, terms = train_step(state, BATCH._replace(xy=BATCH.xy * np.float32(1e30)))
    assert not np.isfinite(terms["loss"])
    jax.tree.map(assert_array_equal, new_state, state)


def test_frozen_paths_match_entire_components_and_must_exist():
    def select_params(*frozen):
        params = {"encoder": {"a": 1, "ab": 2}, "head": {"a": 3}}
        return select_trainable_params(TINY_COMPACT, RunConfig(frozen=frozen), params)

    assert select_params("encoder") == {"head": {"a": 3}}
    assert select_params("encoder/a", "head") == {"encoder": {"ab": 2}}
    assert select_params("encoder", "head", "!encoder/a") == {"encoder": {"a": 1}}
    with pytest.raises(InputError, match="did you mean 'encoder'"):
        select_params("encodr")
    with pytest.raises(InputError, match="nothing to train"):
        select_params("encoder", "head")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cotracker3", "spot"])
def test_rematerialization_gives_the_same_gradient_in_less_memory(name):
    model, all_true = TINY_MODELS[name], np.ones((1, 16, 2), bool)
    xy = np.float32(slide_truth([[0, 10, 10], [0, 12, 8]], 16))
    batch = Clip(slide(16, 32, 48)[None], xy[None], all_true, all_true, np.zeros((1, 2), int))
    params, jitted = make_random_params(model), jax.jit(compute_gradients, static_argnums=(0, 1))
    baseline, rematerialized = (
        jitted.lower(model, RunConfig(rematerialise=enabled), params, batch).compile()
        for enabled in (False, True)
    )
    expected, _ = baseline(params, batch)
    grads, _ = rematerialized(params, batch)
    assert optax.tree.norm(optax.tree.sub(grads, expected)) < 1e-3 * optax.tree.norm(expected)
    assert rematerialized.memory_analysis().temp_size_in_bytes < baseline.memory_analysis().temp_size_in_bytes


def test_renamed_subclass_trains_with_every_term_of_its_base_loss(state):
    class RenamedCompact(Compact):
        name = "renamed"

    model = RenamedCompact(**vars(TINY_COMPACT))
    _, terms = jax.eval_shape(lambda: compute_batch_loss(model, state.params, BATCH))
    expected = {"position", "visibility", "confidence", "refinement", "motion", "search", "first_view"}
    assert set(terms) == expected
