"""ABMIL, one whole slide at a time."""

from functools import partial

from torch.nn import functional as F

from tests.oracles.flat import affine, argmax_labels, mean_cross_entropy, tanh_attention


def plain_encode(network, patches):
    rows = affine(network.pool.embed[0], patches).relu()
    rows = F.dropout(rows, network.settings.dropout, network.training)
    return tanh_attention(network.pool.score, rows), rows


def plain_logits(network, patches):
    attention, rows = plain_encode(network, patches)
    return affine(network.head, attention @ rows)


plain_loss = partial(mean_cross_entropy, plain_logits)
plain_predict = partial(argmax_labels, plain_logits)
