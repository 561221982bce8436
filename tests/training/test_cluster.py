"""Runs on several devices and processes, which require subprocesses."""

import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose
from support import ROOT, run_command, run_python
from toy_training import SMOKE_CONFIG, TOY_CONFIG, generate_toy_batches, read_tensors

from jaxtrack import InputError
from jaxtrack.locking import lock_directory
from jaxtrack.training.cluster import get_local_indices
from jaxtrack.training.config import read_config
from jaxtrack.training.initialization import initialize_params
from jaxtrack.training.loop import train

SCRIPT = """
import os, signal, sys
from jaxtrack.training.cluster import join_cluster
directory, sigterm_step, *cluster_options = sys.argv[1:]
if cluster_options:
    _, coordinator, _, process_count, _, process_index = cluster_options
    join_cluster(coordinator, int(process_count), int(process_index))
from toy_training import TOY_CONFIG, generate_toy_batches
from jaxtrack.cli.train import report_training_status
from jaxtrack.training.loop import train

def generate_batches(seed, first_step, indices):
    for step, batch in enumerate(generate_toy_batches(seed, first_step, indices), first_step + 1):
        if step == int(sigterm_step) and 3 in indices:
            os.kill(os.getpid(), signal.SIGTERM)
        yield batch

with report_training_status():
    train(TOY_CONFIG, generate_batches, directory)
"""


def run_processes(process_count, device_count, *arguments):
    """Run Python with `arguments` in each process of a local cluster, and return the exit statuses."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        options = f"--coordinator 127.0.0.1:{probe.getsockname()[1]} --processes {process_count}".split()
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": str(device_count),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]),
    }
    commands = [[*arguments, *options, "--process", str(index)] for index in range(process_count)]
    if process_count == 1:
        commands = [arguments]
    processes = [subprocess.Popen([sys.executable, *command], env=environment) for command in commands]
    try:
        return [process.wait(400) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_sigterm_saves_on_all_processes_and_the_run_resumes_on_other_device_counts(tmp_path):
    def get_latest_step():
        return max(int(path.name) for path in (tmp_path / "run/checkpoints").iterdir())

    # Only process 1 receives the signal.
    assert run_processes(2, 2, "-c", SCRIPT, tmp_path / "run", "13") == [143, 143]
    assert get_latest_step() == 14
    assert run_processes(1, 4, "-c", SCRIPT, tmp_path / "run", "27") == [143]
    assert get_latest_step() == 27
    for name in ("run", "uninterrupted"):
        train(TOY_CONFIG, generate_toy_batches, tmp_path / name)
    expected = read_tensors(tmp_path / "uninterrupted")["gain"]
    assert_allclose(read_tensors(tmp_path / "run")["gain"], expected, atol=1e-5)


@pytest.mark.slow
def test_every_process_of_a_second_job_is_rejected(tmp_path, capfd):
    with lock_directory(tmp_path):
        assert run_processes(2, 1, "-c", SCRIPT, tmp_path, "0") == [1, 1]
    assert capfd.readouterr().err.count("InputError: Another jaxtrack process") == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(("process_count", "device_count"), [(1, 4), (2, 2)])
def test_parallel_smoke_run_matches_the_weights_of_one_device(tmp_path, process_count, device_count):
    command = ["-m", "jaxtrack", "train", SMOKE_CONFIG, "--out"]
    run_python(*command, tmp_path / "single", check=True)
    assert run_processes(process_count, device_count, *command, tmp_path / "parallel") == [0] * process_count
    expected = read_tensors(tmp_path / "single")

    def compute_matching_fraction(tensors):
        differences = [abs(expected[name] - tensors[name]).ravel() for name in expected]
        return np.mean(np.concatenate(differences) < 1e-4)

    assert compute_matching_fraction(read_tensors(tmp_path / "parallel")) >= 0.99
    initial_tensors = flatten_dict(initialize_params(read_config(SMOKE_CONFIG)), sep="/")
    assert compute_matching_fraction(initial_tensors) < 0.5


def test_indivisible_batch_size_error_suggests_valid_sizes(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    with pytest.raises(InputError, match="got 6: try 4 or 8"):
        get_local_indices(6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--processes 2", "must be given together"),
        ("--coordinator 127.0.0.1 --processes 2 --process 0", "HOST:PORT"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process 2", "below --processes (2), got 2"),
    ],
)
def test_invalid_cluster_options_are_rejected_before_connecting(options, message, capsys):
    assert run_command(f"train {SMOKE_CONFIG} --out unused {options}") == 1
    assert message in capsys.readouterr().err
