"""The paper's three datasets.

The class descriptions, which only ViLa-MIL reads, are model-written. No pathologist has
reviewed them. Each starts with its label and fits the 59 tokens that ViLa-MIL keeps.
"""

from dataclasses import dataclass, field

from splits.cohort import Wording
from splits.taxonomy import LEVELS, Level, Taxonomy


@dataclass(frozen=True)
class Preset:
    wording: Wording
    shares: tuple[float, float, float]
    """Train, val and test, for a split that has to be drawn."""
    taxonomy: Taxonomy | None = None
    codes: dict[str, str] = field(default_factory=dict)
    fine_columns: tuple[str, ...] = ()
    may_be_absent: tuple[str, ...] = ()
    """Slides of the public release that the paper leaves out."""
    settings: dict[str, object] = field(default_factory=dict)


def _wording(organ: str, taxonomy: Taxonomy, looks: dict[str, str]) -> Wording:
    descriptions: dict[Level, dict[str, str]] = {
        level: {label: f"{label}: {looks[label]}." for label in taxonomy.labels(level)}
        for level in LEVELS
    }
    return Wording(organ=organ, descriptions=descriptions)


_BREAST = Taxonomy(
    children={
        "benign": ("normal", "pathological benign", "usual ductal hyperplasia"),
        "atypical": ("atypical ductal hyperplasia", "flat epithelial atypia"),
        "malignant": ("ductal carcinoma in situ", "invasive carcinoma"),
    }
)
_BREAST_LOOKS = {
    "benign": "breast tissue with orderly ducts and lobules, an intact myoepithelial layer and "
    "bland nuclei, with or without cysts, fibrosis or a mixed epithelial proliferation",
    "atypical": "breast ducts and lobules lined or partly filled by uniform cells with mild "
    "nuclear atypia, small in extent and without invasion",
    "malignant": "breast tissue with neoplastic epithelial cells that fill and expand ducts or "
    "infiltrate the stroma, with enlarged nuclei, mitoses and sometimes necrosis",
    "normal": "breast ducts and lobules lined by an inner luminal and an outer myoepithelial "
    "layer, with small regular nuclei, in fibrous and fatty stroma",
    "pathological benign": "breast tissue with cysts, apocrine metaplasia, adenosis, fibroadenoma "
    "or inflammation, with bland nuclei and a preserved myoepithelial layer",
    "usual ductal hyperplasia": "breast ducts filled by crowded, streaming cells of varied size "
    "with overlapping nuclei and irregular slit-like spaces at the periphery",
    "atypical ductal hyperplasia": "a small focus of evenly spaced uniform cells with round "
    "nuclei that form rigid bridges, micropapillae or cribriform spaces in part of a duct",
    "flat epithelial atypia": "dilated acini lined by one to a few flat layers of uniform cells "
    "with round, mildly atypical nuclei, apical snouts, secretions and calcifications",
    "ductal carcinoma in situ": "expanded ducts filled by atypical cells in solid, cribriform or "
    "papillary patterns, often with central necrosis, within an intact myoepithelial layer",
    "invasive carcinoma": "irregular nests, cords and tubules of atypical cells that infiltrate "
    "desmoplastic stroma and fat, without a myoepithelial layer",
}

_PROSTATE = Taxonomy(
    children={
        "normal and low risk": ("normal", "low risk, ISUP grade 1"),
        "intermediate risk": (
            "intermediate favourable risk, ISUP grade 2",
            "intermediate unfavourable risk, ISUP grade 3",
        ),
        "high risk": ("high risk, ISUP grade 4", "the highest risk, ISUP grade 5"),
    },
    ordered=True,
)
_PROSTATE_LOOKS = {
    "normal and low risk": "a prostate biopsy with benign glands only, or with small, separate, "
    "well-formed cancer glands of Gleason pattern 3",
    "intermediate risk": "a prostate biopsy with both well-formed cancer glands of Gleason "
    "pattern 3 and fused, poorly formed or cribriform glands of pattern 4",
    "high risk": "a prostate biopsy dominated by fused or cribriform cancer glands of Gleason "
    "pattern 4, or with sheets, cords and single cells of pattern 5",
    "normal": "large prostate glands with folded outlines, a basal cell layer and small nuclei "
    "without prominent nucleoli, in fibromuscular stroma",
    "low risk, ISUP grade 1": "Gleason 3+3, with only small, separate, well-formed glands that "
    "lack basal cells and have prominent nucleoli",
    "intermediate favourable risk, ISUP grade 2": "Gleason 3+4, with mostly well-formed glands "
    "and a smaller share of fused, poorly formed or cribriform glands",
    "intermediate unfavourable risk, ISUP grade 3": "Gleason 4+3, with mostly fused, poorly "
    "formed or cribriform glands and a smaller share of well-formed glands",
    "high risk, ISUP grade 4": "Gleason score 8, with only fused, poorly formed or cribriform "
    "glands, or with well-formed glands beside tumour that forms no glands",
    "the highest risk, ISUP grade 5": "Gleason score 9 or 10, with solid sheets, cords and single "
    "cells that form no glands, sometimes with necrosis",
}

PRESETS = {
    "bracs": Preset(
        wording=_wording("breast", _BREAST, _BREAST_LOOKS),
        shares=(80, 10, 10),
        taxonomy=_BREAST,
        codes=dict(zip(("N", "PB", "UDH", "ADH", "FEA", "DCIS", "IC"), _BREAST.fine, strict=True)),
        fine_columns=("wsi_label",),
        may_be_absent=("BRACS_1003660", "BRACS_1003717"),
    ),
    "panda": Preset(
        wording=_wording("prostate", _PROSTATE, _PROSTATE_LOOKS),
        shares=(80, 10, 10),
        taxonomy=_PROSTATE,
        codes={str(grade): label for grade, label in enumerate(_PROSTATE.fine)},
        fine_columns=("isup_grade",),
        may_be_absent=("002a4db09dad406c85505a00fb6f6144", "3790f55cad63053e956fb73027179707"),
    ),
    # Its labels are unpublished, so the taxonomy comes from the owner's table.
    "gastwsi": Preset(
        wording=Wording(organ="gastric"), shares=(70, 15, 15), settings={"taxomil.lr": 1e-5}
    ),
}
