"""Gated recurrent units."""

import flax.linen as nn
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers.basic import UNIFORM_INIT
from jaxtrack.ops.convolution import convolve

GateInputs = tuple[Float[Array, "T H W G"] | None, Float[Array, "T H W G"] | None]


class GRU(nn.Module):
    """A GRU cell in two matrix products, where Flax's takes six. The state stays float32."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, hidden: Float[Array, "N D"], x: Float[Array, "N C"]) -> Float[Array, "N D"]:
        width = 3 * hidden.shape[-1]
        from_input = jnp.split(nn.Dense(width, dtype=self.dtype, name="input")(x).astype(jnp.float32), 3, -1)
        from_state = jnp.split(nn.Dense(width, use_bias=False, dtype=self.dtype, name="state")(hidden), 3, -1)
        reset, update = nn.sigmoid(from_input[0] + from_state[0]), nn.sigmoid(from_input[1] + from_state[1])
        return hidden + update * (jnp.tanh(from_input[2] + reset * from_state[2]) - hidden)


class ConvGRU(nn.Module):
    """A GRU over a map, with kernels of `kernel_size`. All of its inputs have `width` channels.

    Besides the hidden state and `x`, its gates may read a context and a sensory state. These are constant
    over a frame's iterations, so `compute_gate_input` computes their contribution once.
    """

    width: int
    kernel_size: tuple[int, int]
    dtype: DTypeLike
    context: bool = False
    sensory: bool = False

    def setup(self) -> None:
        """Declare kernels whose input channels are the hidden state, the context if any, and `x`."""
        input_count = 3 if self.context else 2
        shape = (*self.kernel_size, input_count * self.width, self.width)
        self.kernel, self.bias = self._declare_gates("", shape, UNIFORM_INIT)
        if self.sensory:
            shape = (*self.kernel_size, self.width, self.width)
            self.sensory_kernel, self.sensory_bias = self._declare_gates(
                "_sensory", shape, nn.initializers.zeros
            )

    def _declare_gates(self, suffix: str, shape: tuple[int, ...], init: Initializer) -> tuple[Array, Array]:
        """Declare the kernels and biases of the three gates, and concatenate them along the output axis."""
        names = [gate + suffix for gate in ("update", "reset", "candidate")]
        kernels = [self.param(f"{name}_kernel", init, shape) for name in names]
        biases = [self.param(f"{name}_bias", nn.initializers.zeros, shape[-1:]) for name in names]
        return jnp.concatenate(kernels, -1), jnp.concatenate(biases)

    def compute_gate_input(
        self, context: Float[Array, "T H W C"], sensory: Float[Array, "T H W C"]
    ) -> Float[Array, "T H W 3*C"]:
        gate_input = convolve(context, self.kernel[:, :, self.width : -self.width], dtype=self.dtype)
        if self.sensory:
            gate_input += convolve(sensory, self.sensory_kernel, dtype=self.dtype) + self.sensory_bias
        return gate_input

    def __call__(
        self,
        hidden: Float[Array, "T H W C"],
        x: Float[Array, "T H W C"],
        gate_input: Float[Array, "T H W 3*C"] | None = None,
    ) -> Float[Array, "T H W C"]:
        kernel = jnp.concatenate([self.kernel[:, :, : self.width], self.kernel[:, :, -self.width :]], 2)
        bias = self.bias if gate_input is None else self.bias + gate_input

        def compute_gate(state: Float[Array, "T H W C"], outputs: slice) -> Float[Array, "T H W _"]:
            inputs = jnp.concatenate([state, x], -1)
            return convolve(inputs, kernel[..., outputs], dtype=self.dtype) + bias[..., outputs]

        update, reset = jnp.split(nn.sigmoid(compute_gate(hidden, slice(-self.width))), 2, -1)
        candidate = jnp.tanh(compute_gate(reset * hidden, slice(-self.width, None)))
        return hidden + update * (candidate - hidden)


class SeparableGRU(nn.Module):
    """RAFT's update: a `ConvGRU` along rows, then one along columns."""

    width: int
    dtype: DTypeLike
    context: bool = False
    sensory: bool = False

    def setup(self) -> None:
        self.across = ConvGRU(self.width, (1, 5), self.dtype, self.context, self.sensory)
        self.down = ConvGRU(self.width, (5, 1), self.dtype, self.context, self.sensory)

    def compute_gate_inputs(
        self, context: Float[Array, "T H W C"], sensory: Float[Array, "T H W C"]
    ) -> GateInputs:
        across = self.across.compute_gate_input(context, sensory)
        return across, self.down.compute_gate_input(context, sensory)

    def __call__(
        self,
        hidden: Float[Array, "T H W C"],
        x: Float[Array, "T H W C"],
        gate_inputs: GateInputs = (None, None),
    ) -> Float[Array, "T H W C"]:
        return self.down(self.across(hidden, x, gate_inputs[0]), x, gate_inputs[1])
