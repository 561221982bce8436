"""Read and write videos, queries, tracks, flow and exports. No module here imports JAX."""
