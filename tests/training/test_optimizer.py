"""Learning rate schedules, and optimizer updates."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TINY_COMPACT, ShiftModel

from jaxtrack.training.optimizer import OptimizerConfig

KERNEL = jnp.array(np.random.default_rng(0).normal(size=(3, 3, 4, 16)), jnp.float32)


def test_trapezoid_warms_up_holds_and_decays():
    schedule = OptimizerConfig(learning_rate=2.0, warmup=0.2, cooldown=0.4).build_schedule(10)
    assert_allclose([schedule(step) for step in range(10)], [1, 2, 2, 2, 2, 2, 2, 1.5, 1, 0.5])


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ("cosine_cycle", [0.04, 0.3298817, 1, 0.9999977, 0.6139818, 0.022429]),
        ("linear_cycle", [0.04, 0.3955556, 1, 0.9990431, 0.5732074, 0.0956974]),
    ],
)
def test_cycles_match_pytorch_one_cycle_with_100_extra_steps(curve, expected):
    schedule = OptimizerConfig(learning_rate=1.0, curve=curve, warmup=0.05).build_schedule(1000)
    assert_allclose([schedule(step) for step in (0, 20, 54, 55, 500, 999)], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"), [("adam", [0.690637, -1.608832]), ("adamw", [0.550646, -1.760465])]
)
def test_three_updates_match_pytorch(method, expected):
    settings = {"learning_rate": 0.1, "betas": (0.0, 0.99), "warmup": 0.0, "cooldown": 0.0}
    config = OptimizerConfig(method=method, weight_decay=0.5, decay_all=True, **settings)
    optimizer, params = config.build(3, TINY_COMPACT), {"bias": jnp.array([1.0, -2.0])}
    opt_state = optimizer.init(params)
    for step in range(3):
        updates, opt_state = optimizer.update({"bias": jnp.array([3.0, 4.0 - 3 * step])}, opt_state, params)
        params = optax.apply_updates(params, updates)
    assert_allclose(params["bias"], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["muon", "adamw"])
def test_clip_layers_use_clip_rate(method):
    params = {"encoder": {"clip": {"kernel": KERNEL}, "neck": {"kernel": KERNEL}}}
    optimizer = OptimizerConfig(method=method, clip_rate=0.25).build(10, TINY_COMPACT)
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    clip_update, neck_update = (updates["encoder"][name]["kernel"] for name in ("clip", "neck"))
    assert (neck_update * KERNEL).sum() < 0
    assert_allclose(clip_update, neck_update / 4, rtol=1e-6)


@pytest.mark.parametrize("method", ["muon", "adamw", "adam"])
def test_model_declares_which_parameters_are_pretrained_and_fixed(method):
    class DeclaringModel(ShiftModel):
        def is_pretrained_param(self, path):
            return path == ("backbone",)

        def is_fixed_param(self, path):
            return path == ("positions",)

    params = dict.fromkeys(["backbone", "positions", "clip", "learned_table"], KERNEL)
    optimizer = OptimizerConfig(method=method, clip_rate=0.25, decay_all=True).build(10, DeclaringModel())
    # With zero gradients, the updates consist of weight decay alone.
    updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
    assert (updates["clip"] * KERNEL).sum() < 0
    assert_array_equal(updates["learned_table"], updates["clip"])
    assert_allclose(updates["backbone"], updates["clip"] / 4, rtol=1e-6)
    assert not updates["positions"].any()
