"""Flax Linen layers that models share. Parameter names are part of the weights format."""
