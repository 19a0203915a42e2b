"""The oracle interface, for a single-label network given one slide's plain logits."""

import torch
from torch.nn import functional as F


def affine(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def layer_norm(layer, x):
    return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias)


def tanh_attention(score, rows):
    """(N,) weights from a Linear, Tanh, Linear stack."""
    return affine(score[2], affine(score[0], rows).tanh())[:, 0].softmax(0)


def mean_cross_entropy(plain_logits, network, batch, progress):
    logits = torch.stack([plain_logits(network, patches) for patches in batch.bags])
    return F.cross_entropy(logits, batch.labels[network.level])


def argmax_labels(plain_logits, network, bags):
    labels = network.task.taxonomy.labels(network.level)
    return {network.level: [labels[plain_logits(network, patches).argmax()] for patches in bags]}
