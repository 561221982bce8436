"""Labeled clips for training and evaluation: generators, dataset readers, shards and augmentation."""
