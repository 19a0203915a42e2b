"""Causal attention for sequences that share a long stem, which is computed and stored once.

These are `Attend`s for `benchmarks.nn.sequences.run_trunk`. None builds a stem × stem mask.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.nn.decoding import to_device
from benchmarks.nn.full_attention import fused_attention


class Forked:
    """Packed trees: each is a stem, then branches that see the stem but not one another."""

    def __init__(
        self, stems: Sequence[int], branches: Sequence[Sequence[int]], device: torch.device
    ) -> None:
        positions: list[int] = []
        self.sizes, self.masks = [], []
        for stem, lengths in zip(stems, branches, strict=True):
            positions += [*range(stem), *(stem + i for n in lengths for i in range(n))]
            self.sizes.append(stem + sum(lengths))
            own = [torch.ones(n, n, dtype=torch.bool, device=device).tril() for n in lengths]
            self.masks.append(F.pad(torch.block_diag(*own), (stem, 0), value=True))
        self.positions = to_device(positions, device)

    def __call__(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        mixed = []
        trees = zip(self.masks, *(x.split(self.sizes) for x in (query, key, value)), strict=True)
        for mask, queries, keys, values in trees:
            stem = len(keys) - len(mask)
            early, late = queries.split([stem, len(mask)])
            mixed.append(_attend(early, keys[:stem], values[:stem], is_causal=True, **options))
            mixed.append(_attend(late, keys, values, attn_mask=mask, **options))
        return torch.cat(mixed)


class Stems:
    """Packed stems, whose keys and values are kept for `Growing`."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths = list(lengths)
        self.positions = torch.cat([torch.arange(n, device=device) for n in lengths])
        self.past: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def __call__(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        past = list(zip(key.split(self.lengths), value.split(self.lengths), strict=True))
        self.past[layer] = past
        stems = zip(query.split(self.lengths), past, strict=True)
        return torch.cat([_attend(q, k, v, is_causal=True, **options) for q, (k, v) in stems])


class Rows:
    """The rows of a batch in decoding, in slide order, and each layer's keys and values so far."""

    def __init__(self, slides: int, device: torch.device) -> None:
        self.owners = torch.arange(slides, device=device)
        self.per_slide = [1] * slides
        self.length = 0
        """Tokens read so far. The caller advances it."""
        self.past: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def keep(self, rows: Tensor | None) -> None:
        if rows is not None:
            self.owners = self.owners[rows]
            self.per_slide = self.owners.bincount(minlength=len(self.per_slide)).tolist()
            self.past = {layer: (k[rows], v[rows]) for layer, (k, v) in self.past.items()}

    def extend(self, layer: nn.Module, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Append (rows, new tokens, ...) keys and values, and return all that the layer has."""
        if layer in self.past:
            keys, values = self.past[layer]
            key, value = torch.cat([keys, key], 1), torch.cat([values, value], 1)
        self.past[layer] = key, value
        return key, value


class Growing(Rows):
    """Branches of one length that grow from `Stems`, at first one from each."""

    def __init__(self, stems: Stems) -> None:
        super().__init__(len(stems.lengths), stems.positions.device)
        self.stems = stems

    def advance(self, tokens: int) -> Tensor:
        """The packed positions of each row's next tokens."""
        device = self.owners.device
        starts = to_device(self.stems.lengths, device)[self.owners] + self.length
        self.length += tokens
        return (starts[:, None] + torch.arange(tokens, device=device)).flatten()

    def __call__(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        query, key, value = (x.unflatten(0, (len(self.owners), -1)) for x in (query, key, value))
        new = query.shape[1]
        causal = query.new_ones(new, self.length, dtype=torch.bool).tril(self.length - new)
        slides = (x.split(self.per_slide) for x in (query, *self.extend(layer, key, value)))
        mixed = [
            _attend(
                queries.flatten(0, 1),
                torch.cat([stem_keys, keys.flatten(0, 1)]),
                torch.cat([stem_values, values.flatten(0, 1)]),
                attn_mask=F.pad(
                    torch.block_diag(*[causal] * len(queries)), (len(stem_keys), 0), value=True
                ),
                **options,
            )
            for (stem_keys, stem_values), queries, keys, values in zip(
                self.stems.past[layer], *slides, strict=True
            )
            if len(queries)
        ]
        return torch.cat(mixed)


def _attend(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """All are (tokens, heads, width). Keys and values may have fewer heads than queries."""
    if not query.is_cpu:  # CUDA's kernel for masks and float32 needs equal head counts
        groups = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    query, key, value = (x.transpose(0, 1)[None] for x in (query, key, value))
    mixed = fused_attention(query, key, value, enable_gqa=query.is_cpu, **options)
    return mixed[0].transpose(0, 1)
