"""Draw tracks, flow, comparisons and plots."""
