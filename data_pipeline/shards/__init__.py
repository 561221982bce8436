"""TFRecord shards: their format, and reading training batches from them."""

from data_pipeline.shards.pipeline import ShardSource

__all__ = ["ShardSource"]
