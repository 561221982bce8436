"""Linear layers and convolutions. Inputs and outputs are float32, and products are computed in `dtype`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.ops.convolution import convolve
from jaxtrack.ops.products import MATMUL_SPEC, project

MAX_LAYER_COUNT = 64
"""The upper bound on every depth in a model's config."""
UNIFORM_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
"""Uniform in ±1 / √fan_in: PyTorch's default, which the papers' recipes assume."""

LayerNorm = partial(nn.LayerNorm, use_fast_variance=False)


class Linear(nn.Module):
    features: int
    dtype: DTypeLike = jnp.float32
    kernel_init: Initializer = UNIFORM_INIT

    @nn.compact
    def __call__(self, x: Float[Array, "*batch C"]) -> Float[Array, "*batch D"]:
        kernel, bias = declare_kernel_and_bias(self, (x.shape[-1], self.features), self.kernel_init)
        rows = project(MATMUL_SPEC, x.reshape(-1, x.shape[-1]), kernel, self.dtype)
        return (rows + bias).reshape(*x.shape[:-1], -1)


class Conv(nn.Module):
    features: int
    side: int
    dtype: DTypeLike = jnp.float32
    stride: int = 1
    dilation: int = 1
    kernel_init: Initializer = UNIFORM_INIT

    @nn.compact
    def __call__(self, maps: Float[Array, "T H W C"]) -> Float[Array, "T h w D"]:
        shape = self.side, self.side, maps.shape[-1], self.features
        kernel, bias = declare_kernel_and_bias(self, shape, self.kernel_init)
        return convolve(maps, kernel, self.stride, self.dilation, self.dtype) + bias


class MLP(nn.Module):
    hidden_features: int
    features: int
    activation: Callable[[Array], Array]
    dtype: DTypeLike = jnp.float32
    kernel_init: Initializer = UNIFORM_INIT

    @nn.compact
    def __call__(self, x: Float[Array, "*batch C"]) -> Float[Array, "*batch D"]:
        x = self.activation(Linear(self.hidden_features, self.dtype, self.kernel_init, name="first")(x))
        return Linear(self.features, self.dtype, self.kernel_init, name="second")(x)


def declare_fixed_table(
    module: nn.Module, name: str, make_table: Callable[..., Any], *dimensions: int
) -> Float[Array, "..."]:
    """Declare `make_table(*dimensions)` as a constant that is stored with the weights, and never trained.

    Published checkpoints store such tables. `name` must end in "_table": see `Model.is_fixed_param`.
    """
    table = module.param(name, lambda _, *dimensions: jnp.asarray(make_table(*dimensions)), *dimensions)
    return jax.lax.stop_gradient(table)


def declare_kernel_and_bias(
    module: nn.Module, shape: tuple[int, ...], init: Initializer = UNIFORM_INIT
) -> tuple[Array, Array]:
    return module.param("kernel", init, shape), module.param("bias", nn.initializers.zeros, shape[-1:])
