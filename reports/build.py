"""From run folders to results.csv and the report folder."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console

from reports.conformal import DEFAULT_COVERAGE, check_coverage
from reports.csv_files import write_csv
from reports.study import Study, read_study

RESULT_COLUMNS = ["dataset", "model", "config", "seed", "fold", "decoding", "level", "metric"]


@dataclass(frozen=True)
class Report:
    results: pd.DataFrame


def build_report(out: Path, coverage: float = DEFAULT_COVERAGE) -> Report:
    check_coverage(coverage)
    results = _results(read_study(out, coverage))
    write_csv(out / "results.csv", results)
    return Report(results)


def print_report(report: Report, console: Console) -> None:
    means = report.results.groupby(["dataset", "decoding", "level", "model", "metric"])["value"]
    console.print(means.mean().unstack()[["accuracy", "weighted_f1", "kappa"]].to_string())


def _results(study: Study) -> pd.DataFrame:
    rows = []
    for run in study.runs:
        record = run.record
        identity = (record.dataset.name, record.model.name, record.config, record.seed, record.fold)
        rows += [
            (*identity, decoding, level, metric, value)
            for decoding, levels in run.scores.items()
            for level, metrics in levels.items()
            for metric, value in metrics.items()
        ]
    return pd.DataFrame(rows, columns=[*RESULT_COLUMNS, "value"])
