"""Evaluation on a generated GIFT benchmark: scores by subset, the paper's tables, and export to TAP-Vid."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.gift.subset_names import MOTIONS, SUBSETS, get_subset_name
from data_pipeline.sources import GIFT, Dataset, tapvid
from jaxtrack.analysis.texture import CLASSES
from jaxtrack.config import require
from jaxtrack.evaluation.metrics import Row, Scores, average_scores, has_scores
from jaxtrack.evaluation.predictors import ModelSource, create_predictors
from jaxtrack.evaluation.protocols import PROTOCOLS, Protocol
from jaxtrack.evaluation.scoring import open_evaluation_dataset, score_videos, select_queries
from jaxtrack.files import check_outputs
from jaxtrack.progress import Progress
from jaxtrack.provenance import record_output
from jaxtrack.tables import format_markdown_table
from jaxtrack.visualization.plots import plot_subsets

METRIC_TITLES = {"AJ": "AJ", "delta_avg": "δ", "OA": "OA"}
CAVEAT = "These clips are generated after GIFT's design. Scores on them are not the paper's."

ScoreTable = Mapping[str, Mapping[str, Scores]]
"""Scores by tracker name, and then by subset or other column."""


def open_benchmark(directory: Path, video_count: int | None = None) -> Dataset:
    """Open the benchmark that `jaxtrack gift generate` wrote to `directory`."""
    dataset = open_evaluation_dataset(directory, videos=video_count)
    require(dataset.kind is GIFT, f"{directory} holds {dataset.kind.name}, not the subsets of a benchmark.")
    return dataset


def score_trackers(
    trackers: Mapping[str, tuple[ModelSource, Mapping[str, Any]]], datasets: Sequence[Dataset]
) -> list[dict[str, list[Row]]]:
    """Score each named (model, settings) pair. Return, for each of `datasets`, the rows by tracker name."""
    protocols = [PROTOCOLS[dataset.kind.protocol] for dataset in datasets]
    # Load every model first, so that an invalid one fails before any scoring.
    predictors = {
        name: [create_predictors(model, protocol, settings)[0] for protocol in protocols]
        for name, (model, settings) in trackers.items()
    }
    results: list[dict[str, list[Row]]] = [{} for _ in datasets]
    for name in trackers:
        with Progress("Scoring", None) as progress_bar:
            progress_bar.set_description(name)
            for index, dataset in enumerate(datasets):
                rows = score_videos(dataset.videos(), protocols[index], predictors[name][index])
                results[index][name] = list(progress_bar.iterate(rows))
    return results


def average_by_subset(rows: Sequence[Row]) -> dict[str, Scores]:
    """Return the mean scores of each subset that has any."""
    groups = {subset: [row for row in rows if get_subset_name(row["name"]) == subset] for subset in SUBSETS}
    return {subset: average_scores(group) for subset, group in groups.items() if any(map(has_scores, group))}


def compute_effects(subsets: Mapping[str, Scores]) -> dict[str, Scores]:
    """Return the main effects of low texture and complex motion, each averaged over the other's levels."""
    contrasts = {
        "low against high texture": [(f"{motion}-low", f"{motion}-high") for motion in MOTIONS],
        "complex against normal motion": [(f"complex-{name}", f"normal-{name}") for name in CLASSES],
    }
    effects = {}
    for title, name_pairs in contrasts.items():
        pairs = [(subsets[a], subsets[b]) for a, b in name_pairs if a in subsets and b in subsets]
        if pairs:
            effects[title] = {
                key: float(np.mean([treatment[key] - control[key] for treatment, control in pairs]))
                for key in METRIC_TITLES
            }
    return effects


def format_table(table: ScoreTable, number_format: str = ".1f") -> str:
    """Format a Markdown table with one row per tracker, and AJ / δ / OA in each cell."""
    columns = list(dict.fromkeys(column for scores in table.values() for column in scores))

    def format_cell(scores: Scores | None) -> str:
        return " / ".join(format(scores[key], number_format) for key in METRIC_TITLES) if scores else ""

    rows = [[name, *(format_cell(row.get(column)) for column in columns)] for name, row in table.items()]
    return format_markdown_table([[" / ".join(METRIC_TITLES.values()), *columns], *rows])


def format_subset_report(table: ScoreTable) -> str:
    """Format the paper's Table 4, followed by the effects of texture and motion."""
    sections = [format_table(table)]
    effects = {name: compute_effects(subsets) for name, subsets in table.items()}
    if any(effects.values()):
        sections.append(format_table(effects, "+.1f"))
    return "\n\n".join([*sections, CAVEAT])


def save_subset_plot(path: Path, table: ScoreTable) -> None:
    """Plot each metric against the texture class, for each tracker and motion."""
    curves = {}
    for name, subsets in table.items():
        values = [[subsets.get(subset, {}).get(key, np.nan) for subset in SUBSETS] for key in METRIC_TITLES]
        curves[name] = np.reshape(values, (len(METRIC_TITLES), len(MOTIONS), len(CLASSES)))
    plot_subsets(path, curves, list(METRIC_TITLES.values()), MOTIONS, CLASSES)


def export_subsets(dataset: Dataset, output_directory: Path, side: int | None, force: bool) -> Iterator[Path]:
    """Write each subset as the TAP-Vid file SUBSET.pkl, resized to `side` if given, and yield its path."""
    protocol = Protocol(task="first", video_size=(side, side) if side else None)
    groups = itertools.groupby(sorted(dataset.parts), lambda part: part.parent.name)
    parts_by_output = {output_directory / f"{subset}.pkl": list(parts) for subset, parts in groups}
    check_outputs(parts_by_output, [], force=force)
    for path, parts in parts_by_output.items():
        videos = replace(dataset, parts=parts).videos()
        tapvid.write_pickle(path, (select_queries(video, protocol).ground_truth for video in videos))
        record_output(path)
        yield path
