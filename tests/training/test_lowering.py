"""Tracking and training lower to TPU and CUDA through the accelerator code paths, without host callbacks."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY_COMPACT, TINY_LANGUAGE, TINY_MODELS

from jaxtrack.inference.scan import track_clip
from jaxtrack.models import ALTracker, Slots
from jaxtrack.training.batch import Clip
from jaxtrack.training.config import RunConfig
from jaxtrack.training.optimizer import OptimizerConfig
from jaxtrack.training.step import (
    DEVICE_AXIS,
    TrainState,
    apply_gradients,
    compute_gradients,
    select_trainable_params,
)

MODELS = {"compact": TINY_COMPACT, **TINY_MODELS}
MODELS["altracker"] = ALTracker(**vars(MODELS["cotracker2"]) | {"encoder": "clip", "language": TINY_LANGUAGE})


@pytest.mark.parametrize("name", [*MODELS])
def test_lowering_for_tpu_and_cuda(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    model, run = replace(MODELS[name], precision="bfloat16"), RunConfig(rematerialise=True)
    optimizer = OptimizerConfig(method="muon" if name == "compact" else "adamw").build(9, model)
    frames, xy = np.zeros((1, 6, *model.size, 3), np.uint8), np.zeros((1, 6, 3, 2), np.float32)
    all_true = np.ones((1, 6, 3), bool)
    batch = Clip(frames, xy, all_true, all_true, np.zeros((1, 3), np.int32), ~all_true)

    def track_and_train(params, batch):
        queries = Slots(batch.xy[0, 0], batch.query_frame[0], batch.labelled[0, 0])
        estimates = track_clip(model, params, batch.frames[0], queries)
        trainable = select_trainable_params(model, run, params)
        mesh = jax.make_mesh((1,), (DEVICE_AXIS,), (jax.sharding.AxisType.Auto,))
        apply_sharded = jax.shard_map(
            partial(apply_gradients, optimizer),
            mesh=mesh,
            in_specs=jax.P(),
            out_specs=jax.P(),
            check_vma=False,
        )
        sums = compute_gradients(model, run, params, batch)
        state, _ = apply_sharded(TrainState(trainable, optimizer.init(trainable)), sums, jnp.float32(1))
        return estimates.xy, estimates.visible_logits, estimates.confidence_logits, state.params

    params = jax.eval_shape(model.init, jax.random.key(0))
    exported = jax.export.export(jax.jit(track_and_train), platforms=("tpu", "cuda"))(params, batch)
    assert exported.out_avals[0].shape == (6, 3, 2)
    assert "callback" not in exported.mlir_module()
    assert not exported.ordered_effects + exported.unordered_effects
