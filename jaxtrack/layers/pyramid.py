"""Features for matching, at three scales, on top of CLIP."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Num

from jaxtrack.layers.basic import Conv, Linear
from jaxtrack.layers.clip import ClipResNet, normalize_pixels
from jaxtrack.ops.correlation import unit
from jaxtrack.ops.elementwise import layer_norm
from jaxtrack.ops.resizing import avg_pool_2x, space_to_depth, upsample_2x

STRIDES = (4, 8, 16)
LECUN_INIT = nn.initializers.lecun_normal()


class Residual(nn.Module):
    """Two 3 × 3 convolutions with a skip connection, initialized close to the identity."""

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        small_init = nn.initializers.variance_scaling(0.05, "fan_in", "normal")
        y = nn.relu(Conv(x.shape[-1], 3, x.dtype, kernel_init=LECUN_INIT, name="conv1")(x))
        return x + Conv(x.shape[-1], 3, x.dtype, kernel_init=small_init, name="conv2")(y).astype(x.dtype)


class ClipPyramid(nn.Module):
    """Unit-length features at `STRIDES`, fine to coarse. Height and width are multiples of 16.

    CLIP runs at half resolution, for a quarter of the cost and twice the receptive field. One
    convolution at full resolution restores the detail, and a top-down path gives each
    scale the context of the coarser ones.
    """

    channels: tuple[int, int, int]
    clip_width: int
    clip_blocks: tuple[int, int]
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, frames: Num[Array, "T H W 3"]) -> tuple[Float[Array, "T _ _ _"], ...]:
        pixels = normalize_pixels(frames.astype(jnp.float32)).astype(self.dtype)
        stages = ClipResNet(self.clip_width, self.clip_blocks, name="clip")(avg_pool_2x(pixels))
        detail = Conv(self.channels[0], 3, self.dtype, kernel_init=LECUN_INIT, name="detail")
        stages[0] = jnp.concatenate([stages[0], nn.relu(detail(space_to_depth(pixels, 4)))], -1)

        levels, coarser = [], None
        for stride, channels, stage in reversed(list(zip(STRIDES, self.channels, stages, strict=True))):
            x = nn.Dense(channels, dtype=self.dtype, name=f"lateral{stride}")(stage)
            x = nn.RMSNorm(dtype=self.dtype, name=f"norm{stride}")(x)
            if coarser is None:
                x = Residual(name="context")(x)
            else:
                small_init = nn.initializers.variance_scaling(0.2, "fan_in", "normal")
                x += upsample_2x(
                    nn.Dense(channels, dtype=self.dtype, kernel_init=small_init, name=f"top{stride}")(coarser)
                )
            coarser = Residual(name=f"block{stride}")(x)
            levels.append(unit(nn.Dense(channels, dtype=self.dtype, name=f"head{stride}")(coarser)))
        return tuple(reversed(levels))


class ClipFeatures(nn.Module):
    """`ClipPyramid`'s three scales as one map at stride 4, for frames with values from −1 to 1."""

    widths: tuple[int, ...]
    channels: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> Float[Array, "T H//4 W//4 C"]:
        height, width = images.shape[1:3]
        padding = (0, 0), (0, -height % STRIDES[-1]), (0, -width % STRIDES[-1]), (0, 0)
        pyramid = ClipPyramid((self.widths[0], self.widths[1], self.widths[2]), 64, (3, 4), self.dtype)
        nn.share_scope(self, pyramid)  # So that its tensor names match `compact`'s, for initialization.
        with jax.default_matmul_precision("highest"):
            levels = pyramid(127.5 * (jnp.pad(images, padding, "edge") + 1))
        return PyramidMerge(self.channels, self.dtype, name="merge")(levels)[:, : height // 4, : width // 4]


class PyramidMerge(nn.Module):
    channels: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, levels: tuple[Float[Array, "T _ _ _"], ...]) -> Float[Array, "T H W C"]:
        fine, middle, coarse = (
            Linear(self.channels, self.dtype, name=f"from{stride}")(level)
            for stride, level in zip(STRIDES, levels, strict=True)
        )
        return layer_norm(fine + upsample_2x(middle + upsample_2x(coarse)))
