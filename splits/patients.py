"""Each slide's patient, and whether those ids can be trusted to reveal a leak."""

from collections.abc import Sequence

import pandas as pd

from splits.errors import counted, listing
from splits.leakage import BRACS_PATIENTS, is_bracs, merge_spellings
from splits.spec import DatasetSpec
from splits.tables import PLACEHOLDERS

NO_PATIENT = PLACEHOLDERS | {"none", "unknown"}
NEARLY_ALL = 0.9


def without_placeholders(patients: pd.Series) -> pd.Series:
    """Slides that all say NA are not one patient's, and may be anyone's."""
    return patients.mask(patients.str.casefold().isin(NO_PATIENT), "")


def are_known(spec: DatasetSpec, patients: Sequence[str], slides: Sequence[str]) -> bool:
    """Both lists are without file suffixes."""
    if all(patient in ("", slide) for patient, slide in zip(patients, slides, strict=True)):
        return False
    if not is_bracs(slides, spec.preset):
        return True
    # BRACS has about three slides a patient, so unique ids are slide ids in another form,
    # unless a subset was joined with the release's own list.
    distinct = len(set(patients))
    joined = spec.patients is not None and distinct <= BRACS_PATIENTS
    return joined or distinct <= NEARLY_ALL * len(slides)


def doubts(patients: Sequence[str], slides: Sequence[str]) -> list[str]:
    """Notes on ids that count as known."""
    notes = []
    repeats = sum(patient == slide for patient, slide in zip(patients, slides, strict=True))
    if repeats > NEARLY_ALL * len(slides):
        notes.append(
            f"The patient id repeats the slide id for {counted(repeats, 'slide')} of "
            f"{len(slides):,}, so a leak among those would go unseen."
        )
    pairs = zip(merge_spellings(patients), patients, strict=True)
    if twins := sorted({f"'{first}' = '{text}'" for first, text in pairs if first != text}):
        notes.append(f"Taken as one patient in the split and its audit: {listing(twins, 5)}.")
    return notes
