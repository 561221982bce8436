import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxtrack.layers.neighbors import EMBEDDING_SIZE, NeighborAttention, Probes


def test_each_point_follows_the_object_around_it_independently_of_other_points():
    probe_xy = jnp.array([[20.0, 20], [44, 20], [20, 44], [420, 320], [444, 320], [420, 344]])
    displacement = jnp.repeat(jnp.array([[3.0, 0], [0, -2]]), 3, 0)
    probes = Probes(jnp.zeros((6, EMBEDDING_SIZE)), probe_xy, displacement, jnp.ones((6, 3)))
    xy = jnp.array([[30.0, 30], [430, 330]])
    inputs = xy, *(jnp.zeros((2, width)) for width in (2, 8, 8, EMBEDDING_SIZE))
    layer = NeighborAttention("float32")
    params = jax.jit(layer.init)(jax.random.key(0), probes, *inputs)
    # Select the first head's displacement, and switch off the other proposals.
    params["params"]["gates"]["bias"] = np.float32([9, -9, -9, -9, -9, -9, 0])
    apply = jax.jit(layer.apply)

    correction = apply(params, probes, *inputs)[0]
    assert_allclose(correction, [[3, 0], [0, -2]], atol=0.01)
    assert_allclose(apply(params, probes, *(array[:1] for array in inputs))[0], correction[:1], atol=1e-5)
