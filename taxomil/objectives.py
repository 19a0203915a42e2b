"""The taxonomy-guided losses of section 3.5, and their cyclic weights.

`coarse` and `fine` are the projected label embeddings t, and `children[k, i]` is 1 where fine
label i is a child of coarse label k.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.recipe import Progress
from taxomil.settings import TaxoMILSettings


def hierarchy_alignment(coarse: Tensor, fine: Tensor, children: Tensor) -> Tensor:
    """HAL. A parent with one child has no S₂ term."""
    coarse, fine = F.normalize(coarse, dim=1), F.normalize(fine, dim=1)
    counts = children.sum(1)
    other_parents = _off_diagonal((coarse @ coarse.T).exp()).sum(1)
    sibling_sums = (children @ _off_diagonal((fine @ fine.T).exp()) * children).sum(1)
    siblings = sibling_sums / (counts * (counts - 1)).clamp(min=1)
    own_children = ((coarse @ fine.T).exp() * children).sum(1) / counts
    return -(own_children / (own_children + other_parents + siblings)).log().mean()


def sibling_margin(fine: Tensor, children: Tensor, margin: float) -> Tensor:
    """SML; 0 where no label has a sibling."""
    fine = F.normalize(fine, dim=1)
    pairs = (children.T @ children).triu(1)
    squared_distances = 2 - 2 * fine @ fine.T
    return (F.softplus(margin**2 - squared_distances) * pairs).sum() / pairs.sum().clamp(min=1)


def image_text_alignment(
    visual: Tensor, texts: Tensor, labels: Tensor, temperature: float
) -> Tensor:
    """ITAL at one level, as a batch mean."""
    similarity = F.normalize(visual, dim=1) @ F.normalize(texts, dim=1).T
    return F.cross_entropy(similarity / temperature, labels)


def _off_diagonal(matrix: Tensor) -> Tensor:
    return matrix * (1 - torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device))


class Weights(NamedTuple):
    hier: float
    ital: float
    cl: float


def loss_weights(settings: TaxoMILSettings, progress: Progress) -> Weights:
    if not settings.cyclic:
        return Weights(settings.hier_weight, settings.ital_weight, settings.cl_weight)
    # With under four points a cycle, the grid of epochs can miss every peak of a weight.
    by_epoch = progress.epochs > 4 * settings.cycles
    u = progress.epoch / (progress.epochs - 1) if by_epoch else progress.fraction
    c = math.cos(math.pi * settings.cycles * u) ** 2
    return Weights(settings.hier_weight * c, settings.ital_weight * (1 - c), settings.cl_weight * c)


def epochs_in_a_cycle(settings: TaxoMILSettings) -> int:
    return math.ceil((settings.epochs - 1) / settings.cycles) + 1
