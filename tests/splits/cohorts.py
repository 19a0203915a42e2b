"""Small slide tables for tests."""

import pandas as pd

from benchmarks.features.locate import slide_name
from splits.assembly import assemble
from splits.spec import make_spec

PARENTS = {"cyst": "benign", "adenoma": "benign", "carcinoma": "malignant"}


def slide_table(patients=30):
    """Two slides a patient, three classes, and a 60/20/20 split by patient."""
    rows = []
    for patient in range(patients):
        fine = list(PARENTS)[patient % 3]
        split = ["train", "train", "train", "val", "test"][patient % 5]
        for slide in (2 * patient, 2 * patient + 1):
            rows.append([f"s{slide:02}", f"p{patient:02}", PARENTS[fine], fine, split])
    return pd.DataFrame(
        rows, columns=["slide_id", "case_id", "coarse_label", "fine_label", "split"]
    )


def save(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False, **options)
    return path


def assembled(folder, frame, **fields):
    spec = make_spec({"table": save(frame, folder / "slides.csv")} | fields, "test")
    return assemble("test", spec, slide_name)


def sound(folder, frame, **fields):
    assembly = assembled(folder, frame, **fields)
    assert assembly.faults == []
    return assembly.cohort


def faults(folder, frame, **fields):
    return "\n".join(assembled(folder, frame, **fields).faults)


def split_of(cohort, fold=0):
    return dict(zip(cohort.slides["slide_id"], cohort.folds[fold].tolist(), strict=True))
