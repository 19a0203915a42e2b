"""A two-level label hierarchy."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Level = Literal["coarse", "fine"]
LEVELS: tuple[Level, ...] = ("coarse", "fine")


class Taxonomy(BaseModel):
    """Coarse labels and the fine labels under each. A label's index is its place in this order."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    children: dict[str, tuple[str, ...]]
    ordered: bool = False
    """Whether the labels are grades, listed from lowest to highest."""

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
