"""Weights: the native format, PyTorch checkpoints, the catalog of named models, and pretrained CLIP."""
