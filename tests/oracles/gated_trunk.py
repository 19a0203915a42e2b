"""Gated attention, one bag at a time, for the hierarchical models' oracles."""

import torch
from torch.nn import functional as F


def affine(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def gate(score, rows):
    """(heads, rows): a softmax over the rows of W(tanh(Vx) ⊙ sigmoid(Ux))."""
    (v, u), (v_bias, u_bias) = score.gates.weight.chunk(2), score.gates.bias.chunk(2)
    gated = torch.tanh(F.linear(rows, v, v_bias)) * torch.sigmoid(F.linear(rows, u, u_bias))
    return affine(score.score, gated).T.softmax(1)


def trunk(network, bag):
    rows = F.relu(affine(network.pool.embed[0], bag))
    rows = F.dropout(rows, network.settings.dropout, network.training)
    return (gate(network.pool.score, rows) @ rows)[0]


def best_labels(network, logits):
    """The first label that reaches the largest logit, up to rounding."""
    taxonomy = network.task.taxonomy
    return {
        level: [
            taxonomy.labels(level)[row.isclose(row.max(), atol=1e-6).byte().argmax()]
            for row in rows
        ]
        for level, rows in logits.items()
    }


def summed_cross_entropy(logits, batch):
    return sum(F.cross_entropy(rows, batch.labels[level]) for level, rows in logits.items())
