"""Benchmarks on an accelerator: all jobs compile in parallel processes, and are then timed one at a time.

A job is named [official-]MODEL-WORKLOAD-PRECISION. WORKLOAD is a point count, streamCOUNT, flow or startup.
Each suffix +KEY=VALUE overrides a field of `jaxtrack.backend.Backend`, or an XLA option if KEY starts with
xla_. VALUE is JSON or a plain string. The suffix +profile adds the slowest kernels and host functions.
A pattern such as 'compact-*' selects default jobs.
"""

import argparse
import faulthandler
import fnmatch
import json
import multiprocessing
import os
import tempfile
import time
import traceback
from multiprocessing.connection import Connection, wait
from pathlib import Path

import numpy as np
from accelerator_jobs import Job, Record, run_job

WORKLOADS = [
    *("compact-256", "compact-10000", "compact-stream1024"),
    *(
        f"{prefix}{workload}"
        for workload in ("cotracker2-256", "cotracker3-256", "spot-flow", "alltracker-flow")
        for prefix in ("", "official-")
    ),
]
DEFAULT_JOBS = [
    *(f"{workload}-{precision}" for workload in WORKLOADS for precision in ("float32", "bfloat16")),
    "compact-startup-float32",
]


def write_record(output_path: Path, name: str, record: Record) -> None:
    line = json.dumps({"job": name, **record})
    print(line, flush=True)
    with output_path.open("a") as file:
        print(line, file=file)


def run_worker(job: Job, connection: Connection) -> None:
    """Send the warm-up record, wait for the parent's signal, then send the timed records and None."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=job.work_directory)
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(job.ready_deadline - time.time() - 1, 0.1))
    try:
        records = run_job(job)
        connection.send(next(records))
        faulthandler.cancel_dump_traceback_later()
        connection.recv()
        for record in records:
            connection.send(record)
    except Exception:
        connection.send({"error": traceback.format_exc(-6)[-1500:]})
    connection.send(None)


def receive_record(connection: Connection, timeout: float) -> Record | None:
    try:
        return connection.recv() if connection.poll(timeout) else {"error": f"No result in {timeout} s."}
    except (EOFError, ConnectionError):
        return {"error": "The process crashed: see its standard error."}


def run_jobs(jobs: list[Job], output_path: Path, run_timeout: float) -> None:
    context, workers, start_time = multiprocessing.get_context("spawn"), {}, time.time()
    for job in jobs:
        connection, worker_connection = context.Pipe()
        process = context.Process(target=run_worker, args=(job, worker_connection), daemon=True)
        process.start()
        worker_connection.close()
        workers[connection] = job, process

    def stop_worker(connection: Connection) -> None:
        _, process = workers.pop(connection)
        process.kill()
        process.join()

    pending = set(workers)
    while pending and (timeout := jobs[0].ready_deadline - time.time()) > 0:
        for connection in pending.intersection(wait(list(pending), timeout)):
            pending.remove(connection)
            record = receive_record(connection, 0) or {}
            record["ready_seconds"] = round(time.time() - start_time, 1)
            write_record(output_path, workers[connection][0].name, record)
            if "error" in record:
                stop_worker(connection)
    for connection in pending:
        error = "Not ready within --ready-timeout: see the traceback on standard error."
        write_record(output_path, workers[connection][0].name, {"error": error})
        stop_worker(connection)

    for connection, (job, process) in list(workers.items()):
        if process.is_alive():
            connection.send("start")
        while result := receive_record(connection, run_timeout):
            write_record(output_path, job.name, result)
            if "error" in result:
                break
        stop_worker(connection)


def compare_tracks(job: Job, jobs: list[Job]) -> Record:
    """Return pixel distances from the official or float32 tracks, and from those of the fewest points."""
    comparable_jobs = [other for other in jobs if other.model == job.model and other.tracks_path.exists()]
    comparable_jobs = [
        other for other in comparable_jobs if (other.workload == "flow") == (job.workload == "flow")
    ]
    comparable_jobs.sort(key=lambda other: (not other.is_official, other.point_count, len(other.overrides)))
    if job.model != "compact":  # The other models' points are not independent.
        comparable_jobs = [other for other in comparable_jobs if other.point_count == job.point_count]
    float32_jobs = [other for other in comparable_jobs if other.precision == "float32"]
    similar_jobs = [
        other
        for other in comparable_jobs
        if (other.precision, other.is_official) == (job.precision, job.is_official)
    ]
    distances = {}
    for reference in float32_jobs[:1] + similar_jobs[:1]:
        if reference is not job and job in comparable_jobs:
            actual, expected = np.load(job.tracks_path), np.load(reference.tracks_path)
            common = tuple(map(slice, np.minimum(actual.shape, expected.shape)))
            distance = np.linalg.norm(actual[common] - expected[common], axis=-1)[1:]
            distances[reference.name] = {"max": f"{distance.max():.1e}", "mean": f"{distance.mean():.1e}"}
    return distances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=DEFAULT_JOBS)
    parser.add_argument("--output", type=Path, required=True, help="a JSON lines file to append to")
    parser.add_argument("--checkpoints", type=Path, default=Path(), help="contains MODEL.pth")
    parser.add_argument("--checkouts", type=Path, default=Path(), help="has co-tracker, SPOT and alltracker")
    parser.add_argument("--size", type=int, nargs=2, default=(384, 512), help="height and width")
    parser.add_argument("--frames", type=int, help="overrides each model's clip length")
    parser.add_argument("--ready-timeout", type=float, default=100, help="seconds for compilation")
    parser.add_argument("--run-timeout", type=float, default=20, help="seconds for each timed record")
    args = parser.parse_args()

    names = [name for pattern in args.jobs for name in fnmatch.filter(DEFAULT_JOBS, pattern) or [pattern]]
    with tempfile.TemporaryDirectory() as work_directory:
        settings = {
            "size": tuple(args.size),
            "frame_count": args.frames,
            "checkpoint_directory": args.checkpoints.resolve(),
            "checkout_directory": args.checkouts.resolve(),
            "work_directory": Path(work_directory),
            "ready_deadline": time.time() + args.ready_timeout,
        }
        jobs = [Job.parse_name(name, **settings) for name in dict.fromkeys(names)]
        run_jobs(jobs, args.output, args.run_timeout)
        for job in jobs:
            if distances := compare_tracks(job, jobs):
                write_record(args.output, job.name, {"pixels_from": distances})


if __name__ == "__main__":
    main()
