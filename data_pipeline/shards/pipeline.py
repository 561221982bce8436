"""The tf.data pipeline from shards to batches."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from data_pipeline.clip_sampling import ClipSampler
from data_pipeline.shards.index import ShardIndex, read_index
from data_pipeline.shards.order import select_record
from data_pipeline.sparse_labels import count_supervised_pairs
from jaxtrack.config import require
from jaxtrack.errors import InputError
from jaxtrack.threads import get_cpu_count
from jaxtrack.training.batch import Clip

PREFETCH_BATCH_COUNT = 2


@dataclass(frozen=True, kw_only=True)
class ShardSource(ClipSampler):
    """The `shards` data source. A clip depends only on these fields, the seed and its global sample index."""

    shards: Any = ""
    """A directory, a list of directories to mix equally, or a table of directories and their weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.weights), f"data.shards must name a directory of shards, got {self.shards!r}.")

    @property
    def weights(self) -> dict[str, float]:
        """The directories with a positive weight, sorted by name."""
        directories = self.shards if isinstance(self.shards, list | tuple | dict) else [self.shards]
        require(
            all(isinstance(directory, str) for directory in directories),
            f"data.shards must name directories, got {self.shards!r}.",
        )
        weights = (
            directories if isinstance(directories, dict) else dict.fromkeys(filter(None, directories), 1)
        )
        for directory, weight in weights.items():
            is_valid = type(weight) in (int, float) and 0 <= weight < math.inf
            require(
                is_valid,
                f"In data.shards, the weight of {directory!r} must be a number, 0 or more, got {weight!r}.",
            )
        return {directory: float(weight) for directory, weight in sorted(weights.items()) if weight}

    @functools.cached_property
    def shard_indexes(self) -> list[ShardIndex]:
        return [read_index(directory) for directory in self.weights]

    def load_clip(self, seed: int = 0, sample_index: int = 0) -> Clip:
        """Load the clip at `sample_index`, which is step × batch size + index, without tf.data."""
        from data_pipeline.shards import records

        return self.sample(
            records.load_record(*self._locate_sample(seed, sample_index)),
            np.random.default_rng([seed, sample_index]),
        )

    def batches(
        self, seed: int, first_step: int, indices: Sequence[int], batch_size: int | None = None
    ) -> Iterator[Clip]:
        """Yield the clips at `indices` of the global batch, for each step from `first_step` on.

        The default `batch_size` assumes that every process has as many `indices` as this one.
        """
        global_batch_size = batch_size or len(indices) * jax.process_count()
        for index in self.shard_indexes:  # Fail now, instead of at the first step.
            _check_supervision(index)
        return self._read_batches(
            seed, lambda step: [step * global_batch_size + index for index in indices], first_step
        )

    def _locate_sample(self, seed: int, sample_index: int) -> tuple[str, int]:
        source_index, record_index = select_record(
            sample_index, seed, list(self.weights.values()), list(map(len, self.shard_indexes))
        )
        return self.shard_indexes[source_index].locate_record(record_index)

    def _read_batches(
        self, seed: int, get_sample_indices: Callable[[int], list[int]], first_step: int
    ) -> Iterator[Clip]:
        from data_pipeline.shards import records
        from data_pipeline.tensorflow_setup import tf

        def generate_locations() -> Iterator[tuple[int, str, int]]:
            for step in itertools.count(first_step):
                yield from (
                    (sample_index, *self._locate_sample(seed, sample_index))
                    for sample_index in get_sample_indices(step)
                )

        def sample_clip(sample_index: np.int64, *values: Any) -> Clip:
            record = records.record_to_tracks(dict(zip(records.FEATURE_KEYS, values, strict=True)))
            return self.sample(record, np.random.default_rng([seed, int(sample_index)]))

        def load_sample(sample_index: Any, path: Any, offset: Any) -> Any:
            record = records.fetch_record(path, offset)
            dtypes = tf.uint8, tf.float32, tf.bool, tf.bool, tf.int32, tf.bool
            return tuple(
                tf.numpy_function(
                    sample_clip,
                    [sample_index, *map(record.get, records.FEATURE_KEYS)],
                    dtypes,
                    stateful=False,
                )
            )

        options = tf.data.Options()
        options.autotune.enabled = False  # Autotuning grows the buffers to half of the memory.
        # Two threads per CPU, since a thread may be blocked on a bucket.
        options.threading.private_threadpool_size = thread_count = 2 * get_cpu_count()
        signature = tuple(tf.TensorSpec([], dtype) for dtype in (tf.int64, tf.string, tf.int64))
        clips = tf.data.Dataset.from_generator(generate_locations, output_signature=signature)
        clips = clips.map(
            tf.autograph.experimental.do_not_convert(load_sample), thread_count, deterministic=True
        )
        stream = (
            clips.batch(len(get_sample_indices(0)))
            .prefetch(PREFETCH_BATCH_COUNT)
            .with_options(options)
            .as_numpy_iterator()
        )
        for step in itertools.count(first_step):
            try:
                yield Clip(*next(stream))
            except tf.errors.OpError as error:
                # Reloading outside tf.data raises an error that names the shard.
                for sample_index in get_sample_indices(step):
                    self.load_clip(seed, sample_index)
                raise InputError(f"Can't read the shards: {error.message}") from error


def _check_supervision(index: ShardIndex) -> None:
    """Reject shards without a supervised pair, which a mixture would mask. This usually reads one record."""
    from data_pipeline.shards import records

    clips = (records.load_record(*index.locate_record(record_index)) for record_index in range(len(index)))
    require(
        any(count_supervised_pairs(clip.visible, clip.labelled) for clip in clips),
        f"The {len(index)} records in {index.directory} have 0 usable pairs of labeled frames: label frames "
        "that are closer together, or convert them again with a larger --frames.",
    )
