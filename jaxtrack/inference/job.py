"""The loop that runs a video's passes into a sink, with checkpoints and a progress bar."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Shaped

from jaxtrack.errors import DamagedError
from jaxtrack.inference.checkpoint import JobCheckpoint
from jaxtrack.inference.schedule import PassPlan
from jaxtrack.inference.tracking_pass import PassInputs, PassOutput, TrackingPass
from jaxtrack.progress import Progress


@runtime_checkable
class Sink(Protocol):
    """The destination of a job's predictions: `TrackSink` or `FlowSink`."""

    def write(self, output: PassOutput) -> None: ...

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return what a checkpoint must store, besides the arrays that it allocated, to restore the sink."""


class JobResult(NamedTuple):
    queries: Shaped[np.ndarray, " N"] | None
    """The last pass's queries, including any that refilling added. None if there was no pass."""
    decode_error: DamagedError | None = None
    failed_plan: PassPlan | None = None
    """The pass in which `decode_error` occurred. Later passes were not run."""


def run_job(
    inputs: PassInputs,
    plans: Sequence[PassPlan],
    sink: Sink,
    checkpoint: JobCheckpoint | None = None,
    progress: bool = False,
) -> JobResult:
    """Run `plans` in order, and write their predictions to `sink`. Stop at the first decode error.

    Args:
        inputs: The model, the video and the transform between them.
        plans: The passes.
        sink: Must have been restored from `checkpoint.state` already.
        checkpoint: Where to save the job periodically. The job resumes from its `state`.
        progress: Whether to report a resume and show a progress bar.
    """
    state: Mapping[str, np.ndarray] = checkpoint.state if checkpoint else {}
    first_index, queries = int(state.get("pass_index", 0)), state.get("queries")
    total_count = sum(len(plan.frames) for plan in plans)
    completed_count = sum(len(plan.frames) for plan in plans[:first_index]) + int(state.get("final_count", 0))
    if state and progress:
        print(f"resuming after {completed_count} of {total_count} frames", flush=True)

    with Progress("Tracking", total_count, completed=completed_count, enabled=progress) as bar:
        for index, plan in enumerate(plans[first_index:], first_index):
            pass_state = state if index == first_index and "final_count" in state else None
            with closing(TrackingPass(inputs, plan, pass_state)) as tracking_pass:
                while not tracking_pass.is_finished:
                    for output in tracking_pass.advance():
                        sink.write(output)
                        bar.advance(len(output.chunk.frames))
                    if checkpoint and checkpoint.is_due and tracking_pass.can_checkpoint:
                        start_time = time.monotonic()
                        arrays = tracking_pass.state_dict() | sink.state_dict()
                        checkpoint.save({"pass_index": index, **arrays}, start_time)
            queries = tracking_pass.queries
            if tracking_pass.decode_error:
                return JobResult(queries, tracking_pass.decode_error, plan)
            if checkpoint and checkpoint.is_due:
                checkpoint.save(
                    {"pass_index": index + 1, "queries": queries, **sink.state_dict()}, time.monotonic()
                )
    return JobResult(queries)
