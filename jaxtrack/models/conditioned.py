"""Language conditioning, for any model whose encoder produces feature maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Num, PRNGKeyArray

from jaxtrack.layers.language import LanguageConfig, TextGenerator, TextIntegration
from jaxtrack.models.base import Model, Params


@dataclass(frozen=True, kw_only=True)
class LanguageConditionedModel(Model):
    """A subclass calls `init_language_params` in its `init`, and `condition_features` in its `encode`."""

    language: LanguageConfig | None = None

    @property
    def has_context(self) -> bool:
        return self.language is not None and self.language.text_from == "video"

    @property
    def frozen(self) -> tuple[str, ...]:
        return ("language/text",) if self.language else ()

    def init_language_params(self, key: PRNGKeyArray, channels: Sequence[int]) -> Params:
        """Initialize the conditioning of feature maps with the given channel counts, if `language` is set."""
        if not self.language:
            return {}
        generator_key, *keys = jax.random.split(jax.random.fold_in(key, 1), 1 + len(channels))
        text, generator = TextGenerator(self.language).init_with_output(
            generator_key, jnp.zeros((1, 1, 1, 3))
        )
        integrate = TextIntegration(self.language.integration, self.precision)
        levels = [
            integrate.init(key, jnp.zeros((1, 1, 1, channel_count)), text)
            for key, channel_count in zip(keys, channels, strict=True)
        ]
        integration = {f"level{index}": level["params"] for index, level in enumerate(levels)}
        return {"language": generator["params"], "integration": integration}

    def prepare(self, params: Params, frame: Num[Array, "H W 3"]) -> Any:
        if not (self.language and self.has_context):
            return None
        return TextGenerator(self.language).apply({"params": params["language"]}, frame[None])

    def condition_features(
        self,
        params: Params,
        levels: Sequence[Float[Array, "T _ _ _"]],
        frames: Num[Array, "T H W 3"],
        text: Any,
    ) -> list[Float[Array, "T _ _ _"]]:
        """Fuse `text`, the result of `prepare`, into `levels`. If it is None, generate text per frame."""
        if not self.language:
            return list(levels)
        if text is None:
            text = TextGenerator(self.language).apply({"params": params["language"]}, frames)
        integrate: Any = TextIntegration(self.language.integration, self.precision)
        level_params = params["integration"]
        return [
            integrate.apply({"params": level_params[f"level{index}"]}, maps, text)
            for index, maps in enumerate(levels)
        ]
