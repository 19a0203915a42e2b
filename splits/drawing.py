"""Seeded, stratified splits that keep each patient, or each site, together.

Order comes from SHA-256 and not from a library's generator, so a split depends only on the
seed, the groups and their labels: not on row order, the platform or package versions.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

Shares = tuple[float, float, float]


def apportion(
    groups: np.ndarray,
    labels: np.ndarray,
    shares: Sequence[float],
    salt: str,
    largest_first: bool = False,
) -> np.ndarray:
    """Each slide's part, such that every part gets about its share of every label.

    Groups take turns, and each joins the part that is furthest behind on its labels (the
    Sainte-Laguë rule). A label's last groups go to parts that still lack it.
    """
    members: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        members[group][label] += 1
    totals = Counter(labels.tolist())
    groups_left = Counter(label for counts in members.values() for label in counts)
    held: list[Counter[str]] = [Counter() for _ in shares]
    sizes = [0] * len(shares)
    parts = range(len(shares))
    equal_shares = len(set(shares)) == 1

    def turn(group: str) -> tuple[int, bytes]:
        size = members[group].total() if largest_first else 0
        return -size, hashlib.sha256(f"{salt}:{group}".encode()).digest()

    def cost(part: int, counts: Counter[str], urgent: list[str]) -> tuple[int, float, float]:
        has = held[part]
        excess = math.fsum(n * (2 * has[label] + n) / totals[label] for label, n in counts.items())
        gaps_filled = sum(label not in has for label in urgent)
        # Ties go to the smallest of equal folds, and otherwise to the part listed first.
        return -gaps_filled, excess / shares[part], sizes[part] if equal_shares else 0

    part_of = {}
    for group in sorted(members, key=turn):
        counts = members[group]
        urgent = [c for c in counts if groups_left[c] <= sum(c not in has for has in held)]
        part = min((cost(part, counts, urgent), part) for part in parts)[1]
        part_of[group] = part
        held[part].update(counts)
        sizes[part] += counts.total()
        groups_left.subtract(counts.keys())
    return np.array([part_of[group] for group in groups.tolist()], dtype=int)


def draw_folds(
    groups: np.ndarray, labels: np.ndarray, shares: Shares, folds: int, seed: int, by_site: bool
) -> list[np.ndarray]:
    """One split, or `folds` of them in which every slide is tested once."""
    if folds == 1:
        train, val, test = shares
        parts = apportion(groups, labels, (train, test, val), str(seed), by_site)
        return [np.array(["train", "test", "val"])[parts]]
    parts = apportion(groups, labels, [1] * folds, str(seed), by_site)
    tested = [np.where(parts == k, "test", "train") for k in range(folds)]
    return [
        carve_validation(fold, groups, labels, shares, f"{seed}/{k}", by_site)
        for k, fold in enumerate(tested)
    ]


def carve_validation(
    fold: np.ndarray,
    groups: np.ndarray,
    labels: np.ndarray,
    shares: Shares,
    salt: str,
    by_site: bool = False,
) -> np.ndarray:
    """Move a part of training to validation. Nothing about the test slides is read."""
    training = np.flatnonzero(fold == "train")
    parts = apportion(groups[training], labels[training], shares[:2], salt, by_site)
    carved = fold.copy()
    carved[training[parts == 1]] = "val"
    return carved


def linked_sites(sites: Sequence[str], patients: Sequence[str]) -> np.ndarray:
    """Each slide's group, where sites that share a patient count as one."""
    leader = {site: site for site in sites}

    def root(site: str) -> str:
        while leader[site] != site:
            leader[site] = site = leader[leader[site]]
        return site

    first_site: dict[str, str] = {}
    for site, patient in zip(sites, patients, strict=True):
        low, high = sorted((root(site), root(first_site.setdefault(patient, site))))
        leader[high] = low
    return np.array([root(site) for site in sites], dtype=object)
