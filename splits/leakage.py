"""The leak audit: patients whose slides are in several splits."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from splits.cohort import SPLITS
from splits.errors import counted, listing
from splits.labels import label_key


@dataclass(frozen=True)
class Leaks:
    patients: int = 0
    test_slides: int = 0
    """Those whose patient is also in training or validation."""
    trained_test_slides: int = 0
    """Those whose patient is also in training."""


# The paper's BRACS table hides its patients. These are its `split_fingerprint`, and what
# `count_leaks` gives once it is joined with BRACS.xlsx.
PAPER_BRACS_FINGERPRINT = "487c736f8722253a"
PAPER_BRACS_LEAKS = Leaks(patients=65, test_slides=49, trained_test_slides=48)
BRACS_PATIENTS = 189


def merge_spellings(patients: Sequence[str] | np.ndarray) -> np.ndarray:
    """Each id as the first of its spellings: P0 and p0, or 0 and 0.0, but not 007 and 7."""
    first: dict[str, str] = {}
    merged = {text: first.setdefault(label_key(text), text) for text in sorted(set(patients))}
    return np.array([merged[text] for text in patients], dtype=object)


def spanning(groups: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Which slides belong to a group that is in more than one split of the fold."""
    numbers, names = pd.factorize(groups)
    splits_of_group = np.zeros(len(names), dtype=int)
    for split in SPLITS:
        splits_of_group[np.unique(numbers[fold == split])] += 1
    return (splits_of_group[numbers] > 1) & (fold != "")


def count_leaks(patients: np.ndarray, folds: Sequence[np.ndarray]) -> Leaks:
    """A patient or slide that leaks in several folds counts once."""
    patients = merge_spellings(patients)
    leaking = np.array([spanning(patients, fold) for fold in folds])
    tested = leaking & (np.array(folds) == "test")
    trained = tested & [spanning(patients, np.where(fold == "val", "", fold)) for fold in folds]
    return Leaks(
        patients=len(set(patients[leaking.any(axis=0)])),
        test_slides=int(tested.any(axis=0).sum()),
        trained_test_slides=int(trained.any(axis=0).sum()),
    )


def describe(leaks: Leaks) -> str:
    text = (
        f"{counted(leaks.patients, 'patient')} in several splits, and "
        f"{counted(leaks.test_slides, 'test slide')} from a patient seen in training or validation"
    )
    if leaks.trained_test_slides < leaks.test_slides:
        text += f" ({leaks.trained_test_slides:,} in training)"
    return text


def list_leaks(slides: pd.DataFrame, folds: Sequence[np.ndarray]) -> list[str]:
    """A line per leaking patient, for the first fold in which that patient leaks."""
    lines: dict[str, str] = {}
    written, slide_ids = slides["case_id"].to_numpy(), slides["slide_id"].to_numpy()
    patients = merge_spellings(written)
    spellings = defaultdict(set)
    for patient, text in zip(patients, written, strict=True):
        spellings[patient].add(f"'{text}'")
    for k, fold in enumerate(folds):
        rows = spanning(patients, fold)
        places: dict[str, dict[str, list[str]]] = {}
        for patient, slide, split in zip(patients[rows], slide_ids[rows], fold[rows], strict=True):
            places.setdefault(patient, {}).setdefault(split, []).append(slide)
        where = f" of fold {k}" if len(folds) > 1 else ""
        for patient, ids in places.items():
            parts = [f"{split} ({listing(ids[split], 3)})" for split in SPLITS if split in ids]
            name = " or ".join(sorted(spellings[patient]))
            lines.setdefault(patient, f"Patient {name} is in {' and '.join(parts)}{where}.")
    return list(lines.values())


def is_bracs(names: Sequence[str], preset: str | None) -> bool:
    return preset == "bracs" or 2 * sum(name.upper().startswith("BRACS_") for name in names) > len(
        names
    )


def split_fingerprint(names: Sequence[str], folds: Sequence[np.ndarray]) -> str:
    lines = sorted(map(",".join, zip(names, *folds, strict=True)))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
