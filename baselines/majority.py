"""A reference row that never looks at a slide: each level's most frequent training label."""

import torch
from torch import Tensor, nn

from benchmarks.bags import Bags
from benchmarks.classifiers import Classifier
from benchmarks.contract import Model, Task
from benchmarks.recipe import Settings, Stage
from splits.taxonomy import Level

UNSEEN_COUNT = 1e-6
"""Stands for zero, so that a label without training slides still has a finite score."""


class Majority(Classifier[Settings]):
    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__(task, settings)
        taxonomy = task.taxonomy
        fine = torch.tensor([float(task.train_counts.get(label, 0)) for label in taxonomy.fine])
        coarse = torch.zeros(len(taxonomy.coarse)).index_add(
            0, torch.tensor(taxonomy.parents), fine
        )
        self.coarse = nn.Buffer(coarse.clamp(min=UNSEEN_COUNT).log())
        self.fine = nn.Buffer(fine.clamp(min=UNSEEN_COUNT).log())

    def stages(self) -> list[Stage]:
        return []

    def logits(self, bags: Bags) -> dict[Level, Tensor]:
        return {"coarse": self.coarse.repeat(len(bags), 1), "fine": self.fine.repeat(len(bags), 1)}


MODEL = Model(title="Majority class", network=Majority, family="reference", quick={}, order=1)
