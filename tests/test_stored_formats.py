"""Run folders as each released format wrote them. Never regenerate these: add a version."""

import shutil
from pathlib import Path

import pytest

import benchmarks
from benchmarks.data.demo import demo_table
from reports.csv_files import read_csv
from reports.runs import run_folders


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("stored/version-*")), ids=lambda p: p.name
)
def test_a_released_run_still_reports_and_predicts(stored, tmp_path):
    out = shutil.copytree(stored, tmp_path / "results")
    (run,) = run_folders(out)
    then = read_csv(run / "predictions.csv").set_index("slide_id")

    scores = benchmarks.build_report(out).results
    accuracy = scores.query("decoding == 'free' and level == 'fine' and metric == 'accuracy'")
    assert accuracy["value"].item() == pytest.approx(
        (then["fine_true"] == then["fine_pred"]).mean()
    )

    now = benchmarks.predict([run], demo_table().parent / "features", decoding="free")
    assert now.set_index("slide_id")["fine_pred"][then.index].tolist() == then["fine_pred"].tolist()
