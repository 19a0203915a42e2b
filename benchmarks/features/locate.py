"""Matching slide ids with the feature files in a folder."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.features.bag import WHERE_BAGS_LIE
from benchmarks.features.formats import FEATURE_SUFFIXES
from benchmarks.features.slideflow import INDEX_SUFFIXES
from benchmarks.features.survey import LOCK_SUFFIX, Fault
from splits.errors import InputError

SLIDE_SUFFIXES = (
    *(".svs", ".tif", ".tiff", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide"),
    *(".czi", ".dcm", ".qptiff", ".isyntax", ".sdpc", ".kfb", ".vsi"),
)
_KNOWN_SUFFIXES = FEATURE_SUFFIXES + SLIDE_SUFFIXES
_FOLDERS_WITHOUT_BAGS = {
    "patches": "patch coordinates",
    "coords": "patch coordinates",
    "labels": "labels",
    "patch_labels": "labels",
}
_SHOWN = 5


def slide_name(text: str) -> str:
    """`text` without one slide or feature suffix. Other dots, as in TCGA ids, stay."""
    stem, dot, suffix = text.rpartition(".")
    return stem if stem and dot + suffix.lower() in _KNOWN_SUFFIXES else text


def locate(slide_ids: Sequence[str], folder: Path) -> list[Path | Fault]:
    """Each id's feature file, anywhere under `folder`. An id may be a path relative to it."""
    bags: dict[str, list[str]] = defaultdict(list)
    others: dict[str, str] = {}
    for file in _feature_files(folder):
        if content := _other_content(file, folder):
            name = slide_name(file.rpartition("/")[2]).removesuffix("_patches")
            others[_key(name.removesuffix(".index"))] = f"{folder / file} holds {content}"
            continue
        stem = slide_name(file)
        names = (stem, stem.rpartition("/")[2])
        # Some tools keep the slide's suffix: s1.svs.h5.
        for key in {_key(form) for name in names for form in (name, slide_name(name))}:
            bags[key].append(file)

    def find(slide_id: str) -> Path | Fault:
        name = slide_name(slide_id)
        if files := bags.get(_key(slide_id)) or bags.get(_key(name)):
            return _only_file(slide_id, files, folder)
        tried = f"{folder / name}{{{','.join(FEATURE_SUFFIXES)}}}"
        message = f"No feature file for slide '{slide_id}': tried {tried}, also in subfolders."
        if other := others.get(_key(name)):
            return Fault(f"{message} {other}, not a bag. {WHERE_BAGS_LIE}.")
        return Fault(message, missing=True)

    return [find(slide_id) for slide_id in slide_ids]


def find_bags(path: Path) -> dict[str, Path]:
    """Every bag under a folder, or the one file, by slide id."""
    if path.is_file():
        return {slide_name(slide_name(path.name)): path}
    files_by_id: dict[str, list[str]] = defaultdict(list)
    for file in _feature_files(path):
        if not _other_content(file, path):
            files_by_id[slide_name(slide_name(file.rpartition("/")[2]))].append(file)
    if not files_by_id:
        raise InputError(f"{path} holds no bags ({', '.join(FEATURE_SUFFIXES)}). {WHERE_BAGS_LIE}.")
    found = {name: _only_file(name, files_by_id[name], path) for name in sorted(files_by_id)}
    if faults := [fault.message for fault in found.values() if isinstance(fault, Fault)]:
        more = [f"... and {len(faults) - _SHOWN:,} more."] if len(faults) > _SHOWN else []
        raise InputError("\n".join(faults[:_SHOWN] + more))
    return {name: file for name, file in found.items() if isinstance(file, Path)}


def walk_files(folder: Path) -> Iterator[str]:
    """Relative paths of the files that are not hidden. Follows links, entering a folder once."""
    if not folder.is_dir():
        raise InputError(f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}.")
    entered = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in entered:
            subfolders.clear()
            continue
        entered.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in sorted(names) if not name.startswith("."))


def _feature_files(folder: Path) -> list[str]:
    """A lock stands for its file, so that unfinished work is not taken for an empty slide."""
    files = dict.fromkeys(file.removesuffix(LOCK_SUFFIX) for file in walk_files(folder))
    return [file for file in files if file.lower().endswith(FEATURE_SUFFIXES)]


def _key(name: str) -> str:
    """macOS stores accents decomposed, and Windows tables have backslashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _other_content(file: str, folder: Path) -> str | None:
    """What a file holds, if its name or place marks it as something other than a bag."""
    *parents, name = file.split("/")
    parent = parents[-1] if parents else ""
    in_patches = (parent or folder.name) == "patches"
    if name.endswith(INDEX_SUFFIXES) or (in_patches and name.endswith("_patches.h5")):
        return "patch coordinates"
    if parent.startswith("slide_features_"):
        return "one pooled vector"
    return _FOLDERS_WITHOUT_BAGS.get(parent)


def clam_twin(path: Path) -> Path | None:
    """Where CLAM keeps the same bag with its coordinates."""
    if path.parent.name != "pt_files":
        return None
    return path.parent.with_name("h5_files") / f"{path.stem}.h5"


def _only_file(slide_id: str, files: Sequence[str], folder: Path) -> Path | Fault:
    paths = [folder / file for file in files]
    if len(paths) > 1:
        twins = {clam_twin(path) for path in paths}
        paths = list({os.path.realpath(path): path for path in paths if path not in twins}.values())
    if len(paths) == 1:
        return paths[0]
    shown = ", ".join(map(str, paths[:_SHOWN]))
    return Fault(
        f"Slide '{slide_id}' has {len(paths)} feature files: {shown}. "
        "Name a folder that holds only one of them."
    )
