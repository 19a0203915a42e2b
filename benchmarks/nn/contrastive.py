"""The supervised contrastive loss (Khosla et al., NeurIPS 2020)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.nn.precision import no_autocast, widen


def supervised_contrastive(vectors: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The mean over anchors of (count, width) vectors. An anchor without a positive adds 0."""
    with no_autocast(vectors):
        unit = F.normalize(widen(vectors), dim=1)
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        # Not -inf: a batch of one must stay finite.
        similarity = (unit @ unit.T / temperature).masked_fill(itself, torch.finfo(unit.dtype).min)
        positive = (labels[:, None] == labels) & ~itself
        summed = similarity.log_softmax(1).masked_fill(~positive, 0).sum(1)
        return -(summed / positive.sum(1).clamp(min=1)).mean()
