"""ConvNeXt's block, and its first three stages as AllTracker runs them, at a stride of 8."""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtrack.layers.basic import MLP, Conv, LayerNorm, declare_kernel_and_bias
from jaxtrack.ops.convolution import convolve_depthwise
from jaxtrack.ops.elementwise import exact_gelu
from jaxtrack.ops.products import product
from jaxtrack.ops.resizing import space_to_depth

DEPTHS = (3, 3, 9)


def declare_layer_scale(module: nn.Module, width: int) -> Float[Array, " width"]:
    """Declare a gain for each channel of a residual branch, initialized close to zero."""
    return module.param("gain", nn.initializers.constant(1e-6), (width,))


class DepthwiseConv(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        kernel, bias = declare_kernel_and_bias(self, (7, 7, 1, x.shape[-1]))
        return convolve_depthwise(x, kernel[:, :, 0]) + bias


class ConvNextBlock(nn.Module):
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        width = x.shape[-1]
        y = LayerNorm(name="norm")(DepthwiseConv(name="depthwise")(x))
        return x + declare_layer_scale(self, width) * MLP(
            4 * width, width, exact_gelu, self.dtype, name="mlp"
        )(y)


class PatchMerge(nn.Module):
    """A convolution whose stride equals its kernel size."""

    features: int
    side: int

    @nn.compact
    def __call__(self, x: Float[Array, "T H W C"]) -> Float[Array, "T h w D"]:
        kernel, bias = declare_kernel_and_bias(self, (self.side, self.side, x.shape[-1], self.features))
        cells = space_to_depth(x, self.side)
        return product("thwc,cd->thwd", cells, kernel.reshape(-1, self.features)) + bias


class ConvNext(nn.Module):
    width: int
    """The channel count of the first stage. Each later stage is twice as wide."""
    features: int
    dtype: DTypeLike
    """The cheap layers between stages stay float32, because no skip connection bypasses them."""

    @nn.compact
    def __call__(self, images: Float[Array, "T H W 3"]) -> Float[Array, "T H//8 W//8 C"]:
        x = self._apply_stage(0, LayerNorm(name="norm0")(PatchMerge(self.width, 4, name="entry0")(images)))
        x = self._apply_stage(1, PatchMerge(2 * self.width, 2, name="entry1")(LayerNorm(name="norm1")(x)))
        x = Conv(4 * self.width, 3, self.dtype, dilation=2, name="entry2")(LayerNorm(name="norm2")(x))
        return Conv(self.features, 1, name="out")(self._apply_stage(2, x))

    def _apply_stage(self, stage: int, x: Float[Array, "T H W C"]) -> Float[Array, "T H W C"]:
        for block in range(DEPTHS[stage]):
            x = ConvNextBlock(self.dtype, name=f"stage{stage}_{block}")(x)
        return x
