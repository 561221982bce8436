"""Furnished 3D rooms rendered by MuJoCo: a benchmark of GIFT's design, and training clips."""
