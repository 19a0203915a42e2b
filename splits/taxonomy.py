"""A two-level label hierarchy."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

Level = Literal["coarse", "fine"]
LEVELS: tuple[Level, ...] = ("coarse", "fine")


class Taxonomy(BaseModel):
    """Coarse labels and the fine labels under each. A label's index is its place in this order."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    children: dict[str, tuple[str, ...]]
    ordered: bool = False
    """Whether the labels are grades, listed from lowest to highest."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        if not self.children or not all(self.children.values()):
            raise ValueError("a taxonomy needs coarse labels, each with at least one fine label")
        for label in self.coarse + self.fine:
            if not label or label != label.strip():
                raise ValueError(f"the label '{label}' is empty or has outer spaces")
        for label, count in Counter(self.fine).items():
            if count > 1:
                raise ValueError(f"the fine label '{label}' is listed {count} times")
        return self

    @property
    def coarse(self) -> tuple[str, ...]:
        return tuple(self.children)

    @property
    def fine(self) -> tuple[str, ...]:
        return tuple(label for labels in self.children.values() for label in labels)

    @property
    def parents(self) -> tuple[int, ...]:
        """The index of each fine label's coarse label."""
        return tuple(i for i, labels in enumerate(self.children.values()) for _ in labels)

    @property
    def parent_of(self) -> dict[str, str]:
        return {fine: coarse for coarse, labels in self.children.items() for fine in labels}

    def labels(self, level: Level) -> tuple[str, ...]:
        return self.coarse if level == "coarse" else self.fine
