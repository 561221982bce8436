"""The input and output types of a loss. `data_pipeline` imports this module, so it must remain a leaf."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int, UInt8

Terms = dict[str, Float[Any, ""]]
"""Scalar loss terms by name."""


class Clip(NamedTuple):
    """A labeled clip of T frames and N points, in NumPy or JAX arrays. A batch adds a leading axis."""

    frames: UInt8[Any, "*batch T H W 3"]
    xy: Float[Any, "*batch T N 2"]
    visible: Bool[Any, "*batch T N"]
    labelled: Bool[Any, "*batch T N"]
    """True where `xy` is known. Elsewhere `xy` may hold any value, including NaN."""
    query_frame: Int[Any, "*batch N"]
    known_hidden: Bool[Any, "*batch T N"] | None = None
    """True where a point is known to be hidden but has no position label."""

    @property
    def has_visibility_label(self) -> Bool[Any, "*batch T N"]:
        """True where `visible` is known."""
        return self.labelled if self.known_hidden is None else self.labelled | self.known_hidden
