"""CLIP's text encoder (Radford et al. 2021), from token embeddings onward."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtrack.layers.basic import MLP, LayerNorm, Linear

CONTEXT_LENGTH = 77
MAX_PROMPT_TOKENS = CONTEXT_LENGTH - 2
"""The start and end tokens take two positions."""
HEAD_WIDTH = 64


def quick_gelu(x: Float[Array, " *batch"]) -> Float[Array, " *batch"]:
    return x * nn.sigmoid(1.702 * x)


class CausalBlock(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "B L D"]) -> Float[Array, "B L D"]:
        width = x.shape[-1]
        query_key_value = Linear(3 * width, name="query_key_value")(LayerNorm(1e-5, name="attention_norm")(x))
        heads = query_key_value.reshape(*x.shape[:2], 3, max(width // HEAD_WIDTH, 1), -1)
        with jax.default_matmul_precision("highest"):
            attended = jax.nn.dot_product_attention(*jnp.moveaxis(heads, 2, 0), is_causal=True)
        x += Linear(width, name="out")(attended.reshape(x.shape))
        return x + MLP(4 * width, width, quick_gelu, name="mlp")(LayerNorm(1e-5, name="mlp_norm")(x))


class ClipTextEncoder(nn.Module):
    """The encoder without its token embedding table, which takes 100 MB and learned tokens don't need."""

    layer_count: int
    embedding_size: int

    @nn.compact
    def __call__(self, tokens: Float[Array, "B L D"]) -> Float[Array, "B L+2 E"]:
        """Add the start and end tokens, and return all outputs. The last one is the text embedding."""
        batch_size, length, width = tokens.shape
        delimiters = self.param("ends", nn.initializers.normal(0.02), (2, width))
        start, end = jnp.tile(delimiters[:, None, None], (batch_size, 1, 1))
        position_embeddings = self.param("places", nn.initializers.normal(0.01), (CONTEXT_LENGTH, width))
        x = jnp.concatenate([start, tokens, end], 1) + position_embeddings[: length + 2]
        for layer in range(self.layer_count):
            x = CausalBlock(name=f"block{layer}")(x)
        projection = self.param("projection", nn.initializers.lecun_normal(), (width, self.embedding_size))
        return jnp.matmul(LayerNorm(1e-5, name="norm")(x), projection, precision="highest")
