"""ALTracker (Song et al. 2024): CoTracker's head, on CLIP features that are conditioned on generated text."""

from dataclasses import dataclass, field
from typing import ClassVar

from jaxtrack.layers.language import LanguageConfig
from jaxtrack.models.cotracker2 import CoTracker2


@dataclass(frozen=True, kw_only=True)
class ALTracker(CoTracker2):
    """ALTracker, or with a `language` of None, the paper's baseline."""

    name: ClassVar[str] = "altracker"
    loss_name: ClassVar[str] = "altracker"

    encoder: str = "clip"
    language: LanguageConfig | None = field(default_factory=LanguageConfig)
    visible_threshold: float = 0.5
