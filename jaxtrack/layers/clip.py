"""CLIP's ResNet image encoder (Radford et al. 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtrack.layers.basic import Linear
from jaxtrack.ops.convolution import convolve
from jaxtrack.ops.products import attend
from jaxtrack.ops.resizing import avg_pool_2x

PIXEL_MEAN = 255 * np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
PIXEL_STD = 255 * np.array([0.26862954, 0.26130258, 0.27577711], np.float32)


def normalize_pixels(frames: Float[Array, "T H W 3"]) -> Float[Array, "T H W 3"]:
    """Standardize RGB values from 0 to 255 with the statistics of CLIP's training set."""
    return (frames - PIXEL_MEAN) / PIXEL_STD


class ScaledConv(nn.Module):
    """A convolution and its batch norm, whose statistics are folded into a scale and a bias."""

    channels: int
    side: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T h w c"]:
        shape = (self.side, self.side, x.shape[-1], self.channels)
        kernel = jnp.asarray(self.param("kernel", nn.initializers.lecun_normal(), shape))
        scale = self.param("scale", nn.initializers.ones, (self.channels,))
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        return (convolve(x, kernel, self.stride, dtype=x.dtype) * scale + bias).astype(x.dtype)


class Bottleneck(nn.Module):
    """CLIP's residual block. It downsamples by average pooling instead of a stride."""

    width: int
    halves_size: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T h w c"]:
        y = nn.relu(ScaledConv(self.width, name="conv1")(x))
        y = nn.relu(ScaledConv(self.width, 3, name="conv2")(y))
        if self.halves_size:
            x, y = avg_pool_2x(x), avg_pool_2x(y)
        y = ScaledConv(4 * self.width, name="conv3")(y)
        if x.shape != y.shape:
            x = ScaledConv(4 * self.width, name="downsample")(x)
        return nn.relu(x + y)


class ClipResNet(nn.Module):
    """The stem and the first `len(blocks)` stages. ResNet-50 has width 64 and blocks (3, 4, 6, 3)."""

    width: int
    blocks: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "T H W 3"]) -> list[Float[Array, "T _ _ _"]]:
        """Return for normalized frames the stem's map at stride 2, then each stage's at stride 4, 8, …"""
        x = nn.relu(ScaledConv(self.width // 2, 3, stride=2, name="conv1")(x))
        x = nn.relu(ScaledConv(self.width // 2, 3, name="conv2")(x))
        maps = [nn.relu(ScaledConv(self.width, 3, name="conv3")(x))]
        x = avg_pool_2x(maps[0])
        for stage, block_count in enumerate(self.blocks):
            for block in range(block_count):
                halves_size = stage > 0 and block == 0
                x = Bottleneck(self.width << stage, halves_size, name=f"layer{stage + 1}_{block}")(x)
            maps.append(x)
        return maps


class AttentionPool(nn.Module):
    """CLIP's final layer: self-attention over the cells and their mean."""

    embedding_size: int

    @nn.compact
    def __call__(self, maps: Float[Array, "T H W C"]) -> Float[Array, "T 1+H*W E"]:
        """Return the class token, which is CLIP's image embedding, followed by each cell's token."""
        cells = maps.reshape(len(maps), -1, maps.shape[-1])
        x = jnp.concatenate([cells.mean(1, keepdims=True), cells], 1)
        x += self.param("places", nn.initializers.normal(x.shape[-1] ** -0.5), x.shape[1:])
        queries, keys, values = (
            Linear(x.shape[-1], name=name)(x).reshape(*x.shape[:2], -1, min(64, x.shape[-1]))
            for name in ("query", "key", "value")
        )
        return Linear(self.embedding_size, name="out")(attend(queries, keys, values).reshape(x.shape))


class ClipImageEncoder(nn.Module):
    """The whole encoder, for RGB images with values from 0 to 255, at the size it was trained on."""

    width: int
    blocks: tuple[int, ...]
    embedding_size: int

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> Float[Array, "T tokens E"]:
        with jax.default_matmul_precision("highest"):
            maps = ClipResNet(self.width, self.blocks, name="clip")(normalize_pixels(images))[-1]
        return AttentionPool(self.embedding_size, name="clip_pool")(maps)
