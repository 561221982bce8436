"""The instance-normalized residual encoders of RAFT and PIPs, which CoTracker, SPOT and AllTracker share."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers import basic
from jaxtrack.ops.elementwise import instance_norm
from jaxtrack.ops.resizing import resize

Conv = partial(basic.Conv, kernel_init=nn.initializers.variance_scaling(2, "fan_out", "normal"))


class ResidualBlock(nn.Module):
    features: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T h w D"]:
        y = nn.relu(instance_norm(Conv(self.features, 3, self.dtype, self.stride, name="conv1")(x)))
        y = nn.relu(instance_norm(Conv(self.features, 3, self.dtype, name="conv2")(y)))
        if self.stride > 1:
            x = instance_norm(Conv(self.features, 1, self.dtype, self.stride, name="shortcut")(x))
        return nn.relu(x + y)


class Stages(nn.Module):
    """A stem, then two blocks at each width. Each stage after the first has a stride of 2."""

    widths: tuple[int, ...]
    stem_stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> list[Float[Array, "T _ _ _"]]:
        x = nn.relu(instance_norm(Conv(self.widths[0], 7, self.dtype, self.stem_stride, name="stem")(images)))
        outputs = []
        for stage, width in enumerate(self.widths, 1):
            x = ResidualBlock(width, min(stage, 2), self.dtype, name=f"layer{stage}_0")(x)
            x = ResidualBlock(width, 1, self.dtype, name=f"layer{stage}_1")(x)
            outputs.append(x)
        return outputs


class LastStageEncoder(nn.Module):
    """Features from the last stage alone. Three stages give a stride of 4."""

    widths: tuple[int, ...]
    features: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> Float[Array, "T h w C"]:
        last = Stages(self.widths, 1, self.dtype, name="stages")(images)[-1]
        return Conv(self.features, 1, self.dtype, name="out")(last)


class AllStagesEncoder(nn.Module):
    """Features from every stage, each resized to `stride`."""

    widths: tuple[int, ...]
    features: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> Float[Array, "T h w C"]:
        size = images.shape[1] // self.stride, images.shape[2] // self.stride
        stages = Stages(self.widths, 2, self.dtype, name="stages")(images)
        x = jnp.concatenate([resize(stage, size, "corners") for stage in stages], -1)
        x = nn.relu(instance_norm(Conv(2 * self.features, 3, self.dtype, name="fuse")(x)))
        return Conv(self.features, 1, self.dtype, name="out")(x)
