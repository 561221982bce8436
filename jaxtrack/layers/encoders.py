"""The registry of encoders for the CoTrackers and SPOT."""

from collections.abc import Callable

import flax.linen as nn

from jaxtrack.layers.pyramid import ClipFeatures
from jaxtrack.layers.residual import AllStagesEncoder, LastStageEncoder
from jaxtrack.plugins import Registry

Encoder = Callable[[tuple[int, ...], int, str], nn.Module]
"""A factory of `(encoder_widths, channels, precision)`. Its module maps frames [T, H, W, 3] with values from
−1 to 1 to float32 features [T, H / 4, W / 4, channels], each frame independently."""

ENCODERS: Registry[Encoder] = Registry("encoder")
ENCODERS["all_stages"] = lambda widths, channels, dtype: AllStagesEncoder(widths, channels, 4, dtype)
ENCODERS["last_stage"] = lambda widths, channels, dtype: LastStageEncoder(widths[:3], channels, dtype)
ENCODERS["clip"] = ClipFeatures
