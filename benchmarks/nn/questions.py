"""What the question-answering models are asked: one independent question per level."""

from splits.taxonomy import Level

QUESTIONS: dict[Level, str] = {
    "coarse": "What is the broad diagnostic category of this slide?",
    "fine": "What is the specific diagnosis of this slide?",
}
