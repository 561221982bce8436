"""ALTracker's conditioning (Song et al. 2024): text generated from an image, fused into feature maps."""

from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Num

from jaxtrack.config import check_range, require
from jaxtrack.layers.attention import TransformerBlock
from jaxtrack.layers.basic import MAX_LAYER_COUNT, Linear
from jaxtrack.layers.clip import ClipImageEncoder
from jaxtrack.layers.clip_text import MAX_PROMPT_TOKENS, ClipTextEncoder
from jaxtrack.ops.correlation import unit
from jaxtrack.ops.elementwise import layer_norm
from jaxtrack.ops.products import product

HEAD_COUNT = 4
MAPPING_LAYER_COUNT = 3
TOKEN_STD = 0.02
"""Approximately the standard deviation of CLIP's token embeddings."""


@dataclass(frozen=True, kw_only=True)
class ClipConfig:
    """The dimensions of CLIP. The defaults are ResNet-50's, the only variant whose weights jaxtrack reads."""

    side: int = 224
    image_width: int = 64
    image_blocks: tuple[int, int, int, int] = (3, 4, 6, 3)
    text_width: int = 512
    text_layers: int = 12
    embedding: int = 1024

    def __post_init__(self) -> None:
        prefix = "model.language.clip"
        for name in ("side", "text_width", "embedding"):
            check_range(f"{prefix}.{name}", getattr(self, name), above=0)
        require(self.side % 32 == 0, f"{prefix}.side must be a multiple of 32, got {self.side}.")
        check_range(f"{prefix}.image_width", self.image_width, 2)
        for name in ("image_blocks", "text_layers"):
            check_range(f"{prefix}.{name}", getattr(self, name), 1, MAX_LAYER_COUNT)

    def build_image_encoder(self) -> ClipImageEncoder:
        return ClipImageEncoder(self.image_width, self.image_blocks, self.embedding, name="image")

    def build_text_encoder(self) -> ClipTextEncoder:
        return ClipTextEncoder(self.text_layers, self.embedding, name="text")


@dataclass(frozen=True, kw_only=True)
class LanguageConfig:
    """The `[model.language]` table of a config."""

    learned_tokens: int = 8
    """The number of prompt tokens that are parameters."""
    mapped_tokens: int = 8
    """The number of prompt tokens that are computed from the image."""
    mapping: Literal["mlp", "transformer"] = "mlp"
    self_layers: int = 6
    cross_layers: int = 6
    width: int = 256
    """The channel count of the consistency decoder."""
    integration: Literal["both", "cat", "map"] = "both"
    """What is projected: features and similarity maps; features and the mean text; or the maps alone."""
    text_from: Literal["video", "frame"] = "video"
    """Whether text is generated once from the video's first frame, or for each frame."""
    clip: ClipConfig = ClipConfig()

    def __post_init__(self) -> None:
        check_range("model.language.learned_tokens", self.learned_tokens, 0)
        check_range("model.language.mapped_tokens", self.mapped_tokens, above=0)
        token_count = self.learned_tokens + self.mapped_tokens
        check_range("model.language.learned_tokens + mapped_tokens", token_count, maximum=MAX_PROMPT_TOKENS)
        for name in ("self_layers", "cross_layers"):
            check_range(f"model.language.{name}", getattr(self, name), 0, MAX_LAYER_COUNT)
        require(
            self.width > 0 and self.width % HEAD_COUNT == 0,
            f"model.language.width must be a positive multiple of {HEAD_COUNT}, got {self.width}.",
        )


class TokenMapper(nn.Module):
    """Maps an image's class token to text tokens."""

    config: LanguageConfig

    @nn.compact
    def __call__(self, class_token: Float[Array, "B E"]) -> Float[Array, "B M D"]:
        token_count, width = self.config.mapped_tokens, self.config.clip.text_width
        x = layer_norm(class_token)
        if self.config.mapping == "mlp":
            for layer in range(MAPPING_LAYER_COUNT - 1):
                x = nn.gelu(Linear(width, name=f"hidden{layer}")(x))
        x = Linear(token_count * width, name="tokens")(x).reshape(len(x), token_count, width)
        if self.config.mapping == "transformer":
            for layer in range(MAPPING_LAYER_COUNT):
                x = TransformerBlock(HEAD_COUNT, jnp.float32, name=f"block{layer}")(x)
        return TOKEN_STD * layer_norm(x)


class TextGenerator(nn.Module):
    """Generates a prompt for each image, encodes it, and applies self-attention and cross-attention."""

    config: LanguageConfig

    @nn.compact
    def __call__(self, frames: Num[Array, "B H W 3"]) -> Float[Array, "B K D"]:
        """Return an embedding for each learned and mapped token, and for the end token."""
        config, clip = self.config, self.config.clip
        input_shape = len(frames), clip.side, clip.side, 3
        images = jax.image.resize(frames.astype(jnp.float32), input_shape, "linear")
        image_tokens = clip.build_image_encoder()(images)
        prompt = TokenMapper(config, name="mapping")(image_tokens[:, 0])
        if config.learned_tokens:
            shape = config.learned_tokens, clip.text_width
            learned_tokens = self.param("tokens", nn.initializers.normal(TOKEN_STD), shape)
            prompt = jnp.concatenate([jnp.tile(learned_tokens, (len(frames), 1, 1)), prompt], 1)
        text = Linear(config.width, name="from_text")(layer_norm(clip.build_text_encoder()(prompt)[:, 1:]))
        if config.cross_layers:
            image_tokens = Linear(config.width, name="from_image")(layer_norm(image_tokens))
        for layer in range(max(config.self_layers, config.cross_layers)):
            if layer < config.self_layers:
                text = TransformerBlock(HEAD_COUNT, jnp.float32, name=f"self{layer}")(text)
            if layer < config.cross_layers:
                text = TransformerBlock(HEAD_COUNT, jnp.float32, name=f"cross{layer}")(text, image_tokens)
        return layer_norm(text)


class TextIntegration(nn.Module):
    """The paper's equation 2. It is initialized near the identity, so it can be added to a trained model."""

    method: str
    dtype: DTypeLike

    @nn.compact
    def __call__(
        self, maps: Float[Array, "T H W C"], text: Float[Array, "#T K D"]
    ) -> Float[Array, "T H W C"]:
        """Fold `text` into the projection, so that each cell is multiplied by a single matrix."""
        channels, small_init = maps.shape[-1], nn.initializers.normal(0.02)
        tokens = unit(Linear(channels, name="words")(text))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        matrix = jnp.zeros((1, channels, channels))
        if self.method != "map":
            matrix += self.param("from_features", lambda _, side: jnp.eye(side), channels)
        if self.method == "cat":
            kernel = self.param("from_text", small_init, (channels, channels))
            bias = bias + product("tc,cd->td", tokens.mean(1), kernel)[:, None, None]
        else:
            init = nn.initializers.lecun_normal() if self.method == "map" else small_init
            kernel = self.param("from_maps", init, (tokens.shape[1], channels))
            matrix += product("tkc,kd->tcd", tokens, kernel)
        rows = maps.reshape(len(matrix), -1, channels)
        return product("tnc,tcd->tnd", rows, matrix, self.dtype).reshape(maps.shape) + bias
