"""Opening a dataset by name, dataset file or slide table."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from benchmarks.features.survey import BagInfo, survey
from splits.cohort import Audit, Cohort, Wording
from splits.errors import InputError
from splits.tables import read_table
from splits.taxonomy import Taxonomy


@dataclass(frozen=True)
class Dataset:
    cohort: Cohort
    bags: tuple[BagInfo, ...]
    feature_dim: int
    encoder: str | None
    digest: str
    development_digest: str


def open_cohort(reference: str | Path) -> Cohort:
    demo = reference == "demo"
    if demo:
        from benchmarks.demo import demo_table

        reference = demo_table()
    path = Path(reference).resolve()
    table = read_table(path, ["slide_id", "coarse_label", "fine_label", "split", "feature_path"])
    table = table.sort_values("slide_id", ignore_index=True)
    table = table.rename(columns={"coarse_label": "coarse", "fine_label": "fine"})
    table["case_id"] = table.get("case_id", table["slide_id"])
    table["feature_path"] = [str(path.parent / file) for file in table["feature_path"]]
    children = {str(c): tuple(sorted(set(f))) for c, f in table.groupby("coarse")["fine"]}
    return Cohort(
        "demo" if demo else path.parent.name if path.stem == "slides" else path.stem,
        Taxonomy(children=children),
        table[["slide_id", "case_id", "coarse", "fine", "feature_path"]],
        (table["split"].to_numpy(dtype=str),),
        Audit(patients_known=bool((table["case_id"] != table["slide_id"]).any())),
        Wording(),
        {},
        demo,
    )


def open_dataset(reference: str | Path) -> Dataset:
    cohort = open_cohort(reference)
    found = survey([Path(file) for file in cohort.slides["feature_path"]])
    bags = tuple(bag for bag in found if isinstance(bag, BagInfo))
    if len(bags) < len(found):
        raise InputError(next(f.message for f in found if not isinstance(f, BagInfo)))
    text = cohort.slides.drop(columns="feature_path").to_csv() + "".join(b.digest for b in bags)
    digest = hashlib.sha256((text + "".join(cohort.folds[0])).encode()).hexdigest()
    return Dataset(cohort, bags, bags[0].width, bags[0].encoder, digest, digest)
