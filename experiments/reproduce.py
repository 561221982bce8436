"""Train and evaluate the configs of a paper's tables over seeds, and print the results next to the paper's.

Finished runs and scores are kept, so repeating the command resumes it.
"""

import contextlib
import hashlib
import json
import math
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from jax.experimental.multihost_utils import sync_global_devices
from typer import Option

import jaxtrack
from jaxtrack.cli import run_app
from jaxtrack.cli.options import parse_settings
from jaxtrack.cli.train import report_training_status
from jaxtrack.config import build, make_unknown_name_error, require
from jaxtrack.tables import format_markdown_table
from jaxtrack.training import cluster
from jaxtrack.training.config import read_toml
from jaxtrack.training.metrics import DivergedError


@dataclass(frozen=True, kw_only=True)
class Paper:
    benchmarks: dict = field(default_factory=dict)
    """The `data` and `protocol` of each benchmark, by name."""
    tables: dict = field(default_factory=dict)
    """The list of `Row`s of each table, by name."""
    settings: dict = field(default_factory=dict)
    """The tracker's settings for evaluation."""
    first_stage: str = ""
    """A config that is trained once per seed, and gives the initial weights of the rows' runs."""


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str = ""
    config: str = ""
    settings: dict = field(default_factory=dict)
    paper: dict = field(default_factory=dict)
    """The published scores, by benchmark."""


def read_paper(path: Path, table_names: list[str]) -> tuple[Paper, dict[str, list[Row]]]:
    paper = build(Paper, read_toml(path))
    for name in set(table_names) - paper.tables.keys():
        raise make_unknown_name_error("table", name, paper.tables)
    tables = {name: [build(Row, row) for row in paper.tables[name]] for name in table_names or paper.tables}
    require(bool(tables), f"{path} has no tables.")
    for name in {name for rows in tables.values() for row in rows for name in row.paper}:
        if name not in paper.benchmarks:
            raise make_unknown_name_error("benchmark", name, paper.benchmarks)
    return paper, tables


def train_run(config: Path, output_directory: Path, seed: int, overrides: dict[str, Any]) -> Path | None:
    """Train `config`, and return the run's directory, or None if it diverged."""
    run_directory = output_directory / f"{config.resolve().parent.name}-{config.stem}" / f"seed{seed}"
    try:
        with report_training_status():
            jaxtrack.train(config, run_directory, overrides=overrides | {"run.seed": seed})
    except DivergedError as error:
        print(f"{run_directory}: {error}")
        return None
    return run_directory


def evaluate_run(run_directory: Path, data: str, protocol: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the run's report, which is cached in `run_directory`."""
    digest = hashlib.sha256(json.dumps([data, settings], sort_keys=True).encode()).hexdigest()
    report_path = run_directory / "scores" / f"{protocol}-{digest[:12]}.json"
    if not report_path.exists():
        jaxtrack.evaluate(run_directory, data, protocol, settings=settings).save(report_path)
    return json.loads(report_path.read_text())


def format_cell(values: list[float | None], published: float) -> str:
    """Format the mean ± standard deviation over the seeds that have a score, and the published value."""
    scores = [value for value in values if value is not None]
    text = f"{statistics.mean(scores):.2f}" if scores else "none"
    text += f" ± {statistics.stdev(scores):.2f}" if len(scores) > 1 else ""
    text += f" of {len(scores)}" if 0 < len(scores) < len(values) else ""
    return f"{text} ({'none' if math.isnan(published) else published})"


def main(
    path: Annotated[Path, typer.Argument(help="A file in experiments/papers.", metavar="PAPER")],
    output_directory: Annotated[Path, Option("--out", help="The directory for the runs.")],
    data_directory: Annotated[
        Path, Option("--data", help="The directory that contains the benchmarks.")
    ] = Path("data"),
    table_names: Annotated[
        list[str] | None, Option("--table", help="Run only this table. May be repeated.")
    ] = None,
    seed_count: Annotated[int, Option("--seeds", min=1, help="The number of runs per config.")] = 3,
    settings: Annotated[
        list[str] | None, Option("--set", help="Override a key of every config, as for train.")
    ] = None,
    distributed: Annotated[
        bool, Option("--distributed", help="Train on several processes, as for train.")
    ] = False,
) -> None:
    """Train and evaluate a paper's tables.

    Example: python experiments/reproduce.py experiments/papers/smoke.toml --out runs/smoke_table --seeds 2
    """
    paper, tables = read_paper(path, table_names or [])
    rows = [row for rows in tables.values() for row in rows]
    sources = {name: paper.benchmarks[name]["data"] for row in rows for name in row.paper}
    sources = {
        name: location if location == "procedural" else str(data_directory / location)
        for name, location in sources.items()
    }
    for source in set(sources.values()) - {"procedural"}:  # Fail before days of training.
        require(Path(source).exists(), f"There is no {source}: pass the benchmarks' directory as --data.")
    if distributed:
        cluster.join_cluster()

    runs: dict[str, list[Path | None]] = {row.config: [] for row in rows}
    with contextlib.redirect_stdout(sys.stderr):
        for seed in range(seed_count):
            overrides = parse_settings(settings)
            if paper.first_stage:
                first_run = train_run(path.parent / paper.first_stage, output_directory, seed, overrides)
                require(
                    first_run is not None, f"The first stage, {paper.first_stage}, diverged with seed {seed}."
                )
                overrides["run.initial_weights"] = str(first_run)
                sync_global_devices("first stage")  # Process 0 writes its weights.
            for config, run_directories in runs.items():
                run_directories.append(train_run(path.parent / config, output_directory, seed, overrides))
    if distributed:
        is_primary = jax.process_index() == 0
        jax.distributed.shutdown()  # The other processes would time out while process 0 evaluates.
        if not is_primary:
            return

    def evaluate_row(row: Row, name: str) -> list[dict[str, Any]]:
        arguments = sources[name], paper.benchmarks[name]["protocol"], paper.settings | row.settings
        with contextlib.redirect_stdout(sys.stderr):
            return [
                evaluate_run(run_directory, *arguments) if run_directory else {}
                for run_directory in runs[row.config]
            ]

    for title, rows in tables.items():
        columns = list(
            dict.fromkeys((name, key) for row in rows for name in row.paper for key in row.paper[name])
        )
        lines = [["", *(f"{name} {key}" for name, key in columns)]]
        for row in rows:
            cells = {
                (name, key): format_cell([report.get(key) for report in evaluate_row(row, name)], published)
                for name in row.paper
                for key, published in row.paper[name].items()
            }
            lines.append([row.name, *(cells.get(column, "") for column in columns)])
        print(f"\nTable {title}: mean ± standard deviation of {seed_count} seeds (the paper's figure)\n")
        print(format_markdown_table(lines), flush=True)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    run_app(app, "reproduce.py", sys.argv[1:])
