"""The Optax transformation and its learning rate schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
import optax.contrib
from jaxtyping import Array, Float

from jaxtrack.config import check_range, require
from jaxtrack.models.base import Model, ParamPath, Params

CYCLE_EXTRA_STEPS = 100
"""The papers configure PyTorch's one-cycle schedule for this many more steps than they train."""
CYCLE_INITIAL_FRACTION, CYCLE_FINAL_FRACTION = 1 / 25, 1 / 250_000
"""The first and last learning rates of a cycle, as fractions of the peak."""
MIN_MUON_OUTPUTS = 16
"""A layer with fewer outputs is a head. Its outputs have unrelated scales, so Muon leaves it to Adam."""


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The `[optimiser]` table."""

    method: Literal["muon", "adamw", "adam"] = "muon"
    """Muon orthogonalizes the update of each weight matrix, and uses Adam for the other parameters.
    Plain Adam adds the weight decay to the gradient."""
    betas: tuple[float, float] = (0.9, 0.99)
    learning_rate: float = 2e-3
    """The peak of the schedule."""
    curve: Literal["trapezoid", "cosine_cycle", "linear_cycle"] = "trapezoid"
    warmup: float = 0.03
    """The fraction of the run over which the learning rate rises."""
    cooldown: float = 0.6
    """The fraction of the run over which a trapezoid decays to zero. A cycle decays from its peak on."""
    weight_decay: float = 0.02
    decay_all: bool = False
    """Whether "adam" and "adamw" also decay biases and scales."""
    max_gradient_norm: float = 1.0
    clip_rate: float = 0.2
    """The learning rate multiplier for the parameters that the model declares as pretrained (CLIP's)."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "max_gradient_norm"):
            check_range(f"optimiser.{name}", getattr(self, name), above=0)
        for name in ("warmup", "cooldown", "weight_decay", "clip_rate"):
            check_range(f"optimiser.{name}", getattr(self, name), 0)
        check_range("optimiser.betas", self.betas, 0, below=1)
        cooldown = self.cooldown if self.curve == "trapezoid" else 0
        require(
            self.warmup + cooldown <= 1,
            f"optimiser.warmup and cooldown must add up to at most 1, got {self.warmup} and {cooldown}.",
        )

    def build_schedule(self, step_count: int) -> optax.Schedule:
        """Build the function from a step index to the learning rate, for a run of `step_count` steps."""

        # optax.linear_schedule rounds differently, which would change the weights that a recipe produces.
        def compute_trapezoid_rate(step: Any) -> Float[Array, ""]:
            rising = (step + 1) / max(self.warmup * step_count, 1)
            falling = (step_count - step) / max(self.cooldown * step_count, 1)
            return self.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1)

        def compute_cycle_rate(step: Any) -> Float[Array, ""]:
            cycle_length = step_count + CYCLE_EXTRA_STEPS
            peak_step, last_step = self.warmup * cycle_length - 1, cycle_length - 1
            is_warmup = step < peak_step
            fraction = jnp.where(
                is_warmup, step / max(peak_step, 1e-6), (last_step - step) / max(last_step - peak_step, 1)
            )
            if self.curve == "cosine_cycle":
                fraction = jnp.sin(jnp.pi / 2 * fraction) ** 2
            floor = jnp.where(is_warmup, CYCLE_INITIAL_FRACTION, CYCLE_FINAL_FRACTION)
            return self.learning_rate * (floor + (1 - floor) * fraction)

        return compute_trapezoid_rate if self.curve == "trapezoid" else compute_cycle_rate

    def build(self, step_count: int, model: Model) -> optax.GradientTransformation:
        """Build the optimizer for `step_count` steps. `model` declares fixed and pretrained parameters."""

        def is_matrix(path: ParamPath, param: Any) -> bool:
            return param.ndim >= 2 and not model.is_fixed_param(path)

        def is_decayed(path: ParamPath, param: Any) -> bool:
            # A fixed parameter has a zero gradient, but weight decay would still change it.
            return not model.is_fixed_param(path) if self.decay_all else is_matrix(path, param)

        def get_muon_axes(path: ParamPath, param: Any) -> optax.contrib.MuonDimensionNumbers | None:
            if not is_matrix(path, param) or param.shape[-1] < MIN_MUON_OUTPUTS:
                return None
            return optax.contrib.MuonDimensionNumbers(tuple(range(param.ndim - 1)), param.ndim - 1)

        schedule, (beta1, beta2) = self.build_schedule(step_count), self.betas
        decay_mask = partial(_map_params, is_decayed)
        if self.method == "muon":
            method = optax.contrib.muon(
                schedule,
                beta=beta1,
                adam_b1=beta1,
                adam_b2=beta2,
                weight_decay=self.weight_decay,
                consistent_rms=0.2,  # Matches the RMS of Adam's updates, so both take the same rates.
                muon_weight_dimension_numbers=partial(_map_params, get_muon_axes),
            )
        elif self.method == "adamw":
            method = optax.adamw(schedule, beta1, beta2, weight_decay=self.weight_decay, mask=decay_mask)
        else:
            method = optax.chain(
                optax.add_decayed_weights(self.weight_decay, decay_mask), optax.adam(schedule, beta1, beta2)
            )
        pretrained_mask = partial(_map_params, lambda path, _: model.is_pretrained_param(path))
        scale_pretrained = optax.masked(optax.scale(self.clip_rate), pretrained_mask)
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), method, scale_pretrained)


def _map_params(function: Callable[[ParamPath, Any], object], params: Params) -> Params:
    """Apply `function(path, param)` to each leaf of `params`."""
    return jax.tree.map_with_path(
        lambda keys, param: function(tuple(str(getattr(key, "key", key)) for key in keys), param), params
    )
