"""Packed batches: every patch of every slide in one tensor, with nothing padded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from splits.taxonomy import Level


@dataclass(frozen=True)
class Bags:
    """Slides' patch features. They may be shared with the cache: never change them in place."""

    features: Tensor
    """(total patches, D), float32."""
    lengths: tuple[int, ...]

    @classmethod
    def pack(cls, bags: Sequence[Tensor]) -> "Bags":
        features = bags[0] if len(bags) == 1 else torch.cat(list(bags))
        return cls(features, tuple(len(bag) for bag in bags))

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Tensor]:
        """Each slide's (N, D) features."""
        return iter(self.split(self.features))

    def split(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Cut any tensor that has a row per patch into one per slide."""
        return (rows,) if len(self) == 1 else rows.split(list(self.lengths))


@dataclass(frozen=True)
class Batch:
    bags: Bags
    label_ids: dict[Level, list[int]]
    """Each slide's index in the taxonomy, on the host, so that using it never waits for a GPU."""

    @cached_property
    def labels(self) -> dict[Level, Tensor]:
        """`label_ids` as (slides,) tensors beside the features."""
        device = self.bags.features.device
        return {
            level: torch.tensor(ids).to(device, non_blocking=True)
            for level, ids in self.label_ids.items()
        }
