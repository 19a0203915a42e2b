"""The tokens that TaxoMIL's labels and prompts are made of."""

from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.contract import Task
from benchmarks.nn.precision import no_autocast
from benchmarks.nn.text import LabelTokens, encode
from splits.taxonomy import LEVELS
from taxomil.prompts import TEMPLATES


class Vocabulary(nn.Module):
    """Lets a step read the embedding matrix once: each look-up costs a gradient of its size."""

    tokens: Tensor
    """(known tokens,)."""
    label_means: Tensor
    """(coarse + fine labels, known tokens): takes the mean over each label's tokens."""

    def __init__(self, tokenizer: Any, task: Task) -> None:
        super().__init__()
        self.end: int = tokenizer.eos_token_id
        self.labels = {
            level: LabelTokens(tokenizer, task.taxonomy.labels(level), self.end) for level in LEVELS
        }
        self.prompts = [
            (
                tokenizer.bos_token_id,
                *encode(tokenizer, text.replace("{organ}", task.wording.organ)),
            )
            for text in task.wording.prompts or TEMPLATES
        ]
        words = [answer[:-1] for level in LEVELS for answer in self.labels[level].answers]
        known = sorted({token for text in (*words, *self.prompts) for token in text})
        self.place = {token: place for place, token in enumerate(known)}
        means = [[word.count(token) / len(word) for token in known] for word in words]
        self.register_buffer("tokens", torch.tensor(known), persistent=False)
        self.register_buffer("label_means", torch.tensor(means), persistent=False)

    def base_embeddings(self, known: Tensor) -> Tensor:
        """The paper's b, coarse labels first, from the embeddings of `tokens`."""
        with no_autocast(known):
            return self.label_means @ known
