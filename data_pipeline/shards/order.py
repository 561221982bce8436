"""Map a global sample index to `(source_index, record_index)`, without state."""

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from jaxtyping import Int


def select_record(
    sample_index: int, seed: int, weights: Sequence[float], record_counts: Sequence[int]
) -> tuple[int, int]:
    """Return the `(source_index, record_index)` of the sample at `sample_index`.

    Sources are interleaved as evenly as `weights` allow. Each source visits all of its `record_counts`
    records once per epoch, in a new permutation.
    """
    for source_index, weight in enumerate(weights):
        fraction = Fraction(weight) / sum(map(Fraction, weights[source_index:]))
        source_sample_index = int(fraction * sample_index)
        if int(fraction * (sample_index + 1)) > source_sample_index:
            break
        sample_index -= source_sample_index
    epoch, epoch_position = divmod(source_sample_index, record_counts[source_index])
    return source_index, int(
        _get_permutation(seed, source_index, epoch, record_counts[source_index])[epoch_position]
    )


@functools.lru_cache(64)
def _get_permutation(seed: int, source_index: int, epoch: int, record_count: int) -> Int[np.ndarray, " R"]:
    return np.random.default_rng([seed, source_index, epoch]).permutation(record_count)
