"""Random values and smooth random motion inside a compiled function."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Shape = tuple[int, ...]
Value = float | Array


class RandomSampler:
    """Consumes an array of uniform random values in order, so the order of calls is part of a seed's result.

    NumPy generates the values. A seed therefore gives the same scene on every device and JAX version, and a
    scene's many small samples compile to slices instead of separate random number generators.
    """

    def __init__(self, uniform_values: Float[Array, " values"]) -> None:
        self.uniform_values = uniform_values
        self.offset = 0

    def sample_uniform(self, low: Value = 0.0, high: Value = 1.0, shape: Shape = ()) -> Float[Array, "..."]:
        start, self.offset = self.offset, self.offset + math.prod(shape)
        return low + (high - low) * self.uniform_values[start : self.offset].reshape(shape)

    def sample_symmetric(self, limit: Value, shape: Shape = ()) -> Float[Array, "..."]:
        """Sample uniformly from `-limit` to `limit`."""
        return limit * self.sample_uniform(-1.0, 1.0, shape)

    def sample_log_uniform(self, low: float, high: float, shape: Shape = ()) -> Float[Array, "..."]:
        """Sample from `low` to `high`, uniformly in the logarithm."""
        return jnp.exp(self.sample_uniform(math.log(low), math.log(high), shape))

    def sample_bernoulli(self, probability: float, shape: Shape = ()) -> Bool[Array, "..."]:
        return self.sample_uniform(shape=shape) < probability

    def sample_smooth_noise(
        self, times: Float[Array, " T"], period: Value, shape: Shape = ()
    ) -> Float[Array, "T ..."]:
        """Return a smooth signal in [-1, 1] at `times`: the mean of two sines with periods near `period`."""
        rates = 2 * jnp.pi / period * self.sample_log_uniform(0.55, 1.8, (2, *shape))
        phases = self.sample_symmetric(jnp.pi, (2, *shape))
        return jnp.sin(times.reshape(-1, *[1] * rates.ndim) * rates + phases).mean(1)
