"""Attention pooling of packed bags."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from benchmarks.bags import Bags
from benchmarks.nn.precision import no_autocast, widen

CHUNK_PATCHES = 4096
RECOMPUTE_ABOVE_PATCHES = 2**17
RECAST_ABOVE_VALUES = 2**19
"""Larger bf16 rows are widened again for the gradients, so that no float32 copy is kept."""


class GatedScore(nn.Module):
    """W(dropout(activation(Vx)) ⊙ dropout(sigmoid(Ux))): (rows, width) → (rows, heads).

    `gates` holds V above U, so that one product serves both.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        heads: int = 1,
        *,
        activation: Callable[[Tensor], Tensor] = torch.tanh,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.gates = nn.Linear(width, 2 * hidden, bias=bias)
        self.activation = activation
        # Two independent masks on a product are one mask that keeps what both keep.
        self.dropout = nn.Dropout(1 - (1 - dropout) ** 2)
        self.score = nn.Linear(hidden, heads, bias=bias)

    def forward(self, rows: Tensor) -> Tensor:
        return self.from_gates(self.gates(rows))

    def from_gates(self, gates: Tensor) -> Tensor:
        value, gate = gates.chunk(2, dim=-1)
        return self.score(self.dropout(self.activation(value) * gate.sigmoid()))


def tanh_score(width: int, hidden: int) -> nn.Module:
    """wᵀtanh(Vx + b) + c: (rows, width) → (rows, 1)."""
    return nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1))


def weighted_sum(scores: Tensor, rows: Tensor) -> Tensor:
    """One bag's rows (N, width) under a softmax of scores (N, heads): (heads, width)."""
    return mix(widen(scores).T.softmax(dim=1), rows)


def mix(weights: Tensor, rows: Tensor) -> Tensor:
    """weights @ rows. On a CPU, bf16 would compile a kernel for each bag size to save nothing."""
    if not rows.is_cpu:
        return weights @ rows
    if rows.element_size() < 4 and rows.requires_grad and rows.numel() > RECAST_ABOVE_VALUES:
        return checkpoint(_wide_product, weights, rows, use_reentrant=False)
    return _wide_product(weights, rows)


def _wide_product(weights: Tensor, rows: Tensor) -> Tensor:
    with no_autocast(rows):
        return widen(weights) @ widen(rows)


class AttentionPool(nn.Module):
    """Linear, ReLU and dropout on each patch, then a sum weighted by a softmax of `score`."""

    def __init__(self, feature_dim: int, width: int, dropout: float, score: nn.Module) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(feature_dim, width), nn.ReLU(), nn.Dropout(dropout))
        self.score = score

    def encode(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """(N, D) → scores (N, 1) and rows (N, width)."""
        rows = self.embed(patches)
        return self.score(rows), rows

    def attention(self, bags: Bags) -> Tensor:
        """(total patches,), summing to 1 over each slide."""
        scores = [self.encode(chunk)[0] for chunk in bags.features.split(CHUNK_PATCHES)]
        return torch.cat([bag.softmax(0) for bag in bags.split(torch.cat(scores)[:, 0])])

    def forward(self, bags: Bags) -> Tensor:
        """(slides, width). Chunks stay in the CPU's cache, and bound memory when recomputed."""
        if len(bags) == 1 and bags.lengths[0] <= CHUNK_PATCHES:
            return weighted_sum(*self.encode(bags.features))
        recompute = torch.is_grad_enabled() and len(bags.features) > RECOMPUTE_ABOVE_PATCHES
        pieces: list[list[tuple[Tensor, Tensor]]] = [[] for _ in bags.lengths]
        for chunk, share in zip(
            bags.features.split(CHUNK_PATCHES), _shares(bags.lengths), strict=True
        ):
            lengths = list(share.values())
            pooled = (
                checkpoint(self._pool_pieces, chunk, lengths, use_reentrant=False)
                if recompute
                else self._pool_pieces(chunk, lengths)
            )
            for slide, piece in zip(share, pooled, strict=True):
                pieces[slide].append(piece)
        return torch.cat([_merge(slide) for slide in pieces])

    def _pool_pieces(self, chunk: Tensor, lengths: list[int]) -> list[tuple[Tensor, Tensor]]:
        scores, rows = self.encode(chunk)
        return [
            (piece_scores, weighted_sum(piece_scores, piece_rows))
            for piece_scores, piece_rows in zip(
                scores.split(lengths), rows.split(lengths), strict=True
            )
        ]


def _shares(lengths: tuple[int, ...]) -> list[dict[int, int]]:
    """For each chunk of the packed patches, how many belong to each slide."""
    shares: list[dict[int, int]] = []
    room = 0
    for slide, left in enumerate(lengths):
        while left:
            if not room:
                shares.append({})
                room = CHUNK_PATCHES
            taken = shares[-1][slide] = min(left, room)
            left, room = left - taken, room - taken
    return shares


def _merge(pieces: list[tuple[Tensor, Tensor]]) -> Tensor:
    """A slide's vector from its pieces' vectors, each weighted by its part of the softmax."""
    if len(pieces) == 1:
        return pieces[0][1]
    masses = [widen(scores).logsumexp(0) for scores, _ in pieces]
    return weighted_sum(torch.stack(masses), torch.cat([vector for _, vector in pieces]))
