"""Finding every fault of a dataset: in its table, in each feature file and between files."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.features.locate import locate, slide_name
from benchmarks.features.survey import BagInfo, Fault, survey
from splits.assembly import Assembly, assemble
from splits.cohort import Cohort
from splits.errors import InputError, counted, listing
from splits.spec import DatasetSpec
from splits.tables import rows_of


@dataclass(frozen=True)
class Inspection:
    cohort: Cohort | None
    """Fit to train on only when there are no faults. None if the labels could not be read."""
    bags: dict[str, BagInfo]
    """The usable bags, by slide id."""
    bad_files: dict[str, Fault]
    """The slides that have no usable bag."""
    faults: tuple[str, ...]


def inspect_dataset(name: str, spec: DatasetSpec) -> Inspection:
    try:
        assembly = assemble(name, spec, slide_name)
    except InputError as error:
        return Inspection(None, {}, {}, (str(error),))
    return inspect_features(assembly, spec)


def inspect_features(assembly: Assembly, spec: DatasetSpec) -> Inspection:
    try:
        found = _find_bags(assembly, spec)
    except InputError as error:
        return Inspection(assembly.cohort, {}, {}, (*assembly.faults, str(error)))
    found |= _odd_ones({slide: bag for slide, bag in found.items() if isinstance(bag, BagInfo)})
    bags = {slide: bag for slide, bag in found.items() if isinstance(bag, BagInfo)}
    bad = {slide: fault for slide, fault in found.items() if isinstance(fault, Fault)}
    leaking_copies, notes = _copies(assembly, bags)
    faults = (*assembly.faults, *leaking_copies, *(fault.message for fault in bad.values()))

    cohort = assembly.cohort
    if cohort is not None:
        paths = [str(bags[slide].path) if slide in bags else "" for slide in found]
        audit = cohort.audit.model_copy(update={"notes": (*cohort.audit.notes, *notes)})
        cohort = replace(cohort, slides=cohort.slides.assign(feature_path=paths), audit=audit)
    return Inspection(cohort, bags, bad, faults)


def _find_bags(assembly: Assembly, spec: DatasetSpec) -> dict[str, BagInfo | Fault]:
    slides = assembly.slides
    ids = slides["slide_id"].tolist()
    if spec.features:
        places = locate(ids, spec.features)
    elif len(slides) and (slides["feature_path"] == "").all():
        raise InputError(
            f"{spec.table} has no 'feature_path' column, or an empty one. Register it with its "
            "features: python -m benchmarks add NAME --table FILE --features DIR"
        )
    else:
        places = [
            Path(path)
            if path
            else Fault(f"{rows_of(spec.table, [row])}: the feature path is empty.", missing=True)
            for row, path in slides["feature_path"].items()
        ]
    surveyed = iter(survey([place for place in places if isinstance(place, Path)]))
    found = [next(surveyed) if isinstance(place, Path) else place for place in places]
    return dict(zip(ids, found, strict=True))


def _odd_ones(bags: dict[str, BagInfo]) -> dict[str, Fault]:
    """Bags whose width or recorded encoder is not that of the majority."""
    widths = Counter(bag.width for bag in bags.values())
    width = max(widths, key=widths.__getitem__, default=0)
    encoders = Counter(bag.encoder for bag in bags.values() if bag.encoder and bag.width == width)
    encoder = max(encoders, key=encoders.__getitem__, default="")
    odd = {}
    for slide, bag in bags.items():
        if bag.width != width:
            problem = f"has width {bag.width}, against {width} in {counted(widths[width], 'file')}"
        elif bag.encoder and bag.encoder != encoder:
            others = counted(encoders[encoder], "file")
            problem = f"is from the encoder '{bag.encoder}', against '{encoder}' in {others}"
        else:
            continue
        odd[slide] = Fault(f"{bag.path} {problem}. Use one encoder for all slides.")
    return odd


def _copies(assembly: Assembly, bags: dict[str, BagInfo]) -> tuple[list[str], list[str]]:
    """Faults for one bag under several ids across splits, and a note for those within a split."""
    ids = assembly.slides["slide_id"].tolist()
    rows_by_digest = defaultdict(list)
    for row, slide in enumerate(ids):
        if slide in bags:
            rows_by_digest[bags[slide].digest].append(row)
    faults, within_a_split = [], []
    for rows in rows_by_digest.values():
        if len(rows) == 1:
            continue
        crossing = next((fold for fold in assembly.folds if len(set(fold[rows]) - {""}) > 1), None)
        if crossing is None:
            within_a_split.append(" = ".join(ids[row] for row in rows[:3]))
        else:
            slides = listing([f"'{ids[row]}' ({crossing[row] or 'unused'})" for row in rows])
            faults.append(
                f"Leakage: the slides {slides} have identical features. "
                "Keep one, and drop the others with `add --drop`."
            )
    note = f"Identical features under several ids, within one split: {listing(within_a_split, 5)}."
    return faults, [note] if within_a_split else []
