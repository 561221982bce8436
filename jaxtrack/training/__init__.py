"""Training for any model: losses, the `pmap` step, checkpoints, validation and the loop."""
