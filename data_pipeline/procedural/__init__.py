"""Generated clips with exact labels: a small JAX ray caster over random, deforming 3D scenes."""

from data_pipeline.procedural.clips import Procedural

__all__ = ["Procedural"]
