"""Randomness as a function of the place in a run, so that a resumed run has none to remember."""

import hashlib
import random

import numpy as np
import torch

from benchmarks.recipe import Stage


def seed_for(*place: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(place).encode()).digest()[:4])


def reseed(device: torch.device, *place: object) -> None:
    """Seed every global generator that a model might use."""
    seed = seed_for(*place)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a millisecond
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[device.index].manual_seed(seed)


def draw_batches(
    stage: Stage, classes: np.ndarray | None, slides: int, seed: int
) -> list[list[int]]:
    """An epoch's batches, as positions among the training slides. `classes` asks for balance."""
    generator = np.random.RandomState(seed)
    if classes is None:
        order = generator.permutation(slides).tolist()
    else:
        weights = 1 / np.bincount(classes)[classes]
        order = generator.choice(slides, slides, p=weights / weights.sum()).tolist()
    size = stage.batch_size
    smallest = size if stage.drop_last and slides >= size else 1
    batches = [order[start : start + size] for start in range(0, slides, size)]
    return [batch for batch in batches if len(batch) >= max(smallest, stage.min_batch_size)]
