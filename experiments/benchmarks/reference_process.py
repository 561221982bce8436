"""Run an official PyTorch tracker in a subprocess, through `reference_implementation.py`."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from jaxtrack.models import Model


@dataclass(frozen=True)
class ReferenceProcess:
    python: str
    checkout: Path
    model: Model
    weights: Path | None
    """None runs a CoTracker with untrained weights, which do not affect its speed."""

    def run(
        self,
        clip: np.ndarray,
        queries: np.ndarray,
        lengths: Sequence[int],
        precision: str = "float32",
        mode: str = "array",
    ) -> tuple[list[float], np.ndarray]:
        """Return the seconds for each of `lengths` frames of `clip`, and the last run's tracks or flow.

        `mode` is "array", "stream", "flow", or for CoTracker2 "train": a forward and a backward pass.
        """
        job = {
            "checkout": str(self.checkout),
            "weights": self.weights and str(self.weights),
            "model": self.model.name,
            "window": self.model.window,
            "offline": self.model.offline,
            "tiny": getattr(self.model, "backbone", "") == "residual",
            "device": "cpu" if jax.default_backend() == "cpu" else "cuda",
            "precision": precision,
            "mode": mode,
            "lengths": list(lengths),
        }
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "job.json").write_text(json.dumps(job))
            np.savez(Path(directory, "inputs.npz"), clip=clip[: max(lengths)], queries=queries)
            command = [
                self.python,
                "-W",
                "ignore",
                str(Path(__file__).with_name("reference_implementation.py")),
                directory,
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            with np.load(Path(directory, "outputs.npz")) as outputs:
                return outputs["seconds"].tolist(), outputs["prediction"]
