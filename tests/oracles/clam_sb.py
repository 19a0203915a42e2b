"""CLAM-SB with separate gates, and a top-k search and a loss for each instance head."""

import math
from functools import partial

import torch
from torch.nn import functional as F

from tests.oracles.flat import affine, argmax_labels


def plain_encode(network, patches):
    drop = partial(F.dropout, p=network.settings.dropout, training=network.training)
    rows = drop(affine(network.pool.embed[0], patches).relu())
    gates = network.pool.score.gates
    (v, u), (v_bias, u_bias) = gates.weight.chunk(2), gates.bias.chunk(2)
    gated = drop(F.linear(rows, v, v_bias).tanh()) * drop(F.linear(rows, u, u_bias).sigmoid())
    return affine(network.pool.score.score, gated)[:, 0].softmax(0), rows


def plain_logits(network, patches):
    attention, rows = plain_encode(network, patches)
    return affine(network.head, attention @ rows)


def plain_svm(logits, targets):
    chosen = F.one_hot(targets, 2)
    raised = logits + (1 - chosen) - (logits * chosen).sum(1, keepdim=True)
    far_apart = (logits[:, 0] - logits[:, 1]).abs() >= math.log(1000)
    return torch.where(far_apart, raised.amax(1), raised.logsumexp(1)).mean()


def plain_loss(network, batch, progress):
    heads, share = network.instance_heads, network.settings.bag_weight
    losses = []
    for patches, label in zip(batch.bags, batch.labels[network.level], strict=True):
        attention, rows = plain_encode(network, patches)
        k = min(network.settings.instances, len(rows))
        instance = 0
        for head, weights in enumerate(
            zip(heads.weight.split(2), heads.bias.split(2), strict=True)
        ):
            seen, targets = rows[attention.topk(k).indices], [0] * k
            if head == label:
                seen = torch.cat([seen, rows[(-attention).topk(k).indices]])
                targets = [1] * k + [0] * k
            instance += plain_svm(F.linear(seen, *weights), label.new_tensor(targets))
        bag = F.cross_entropy(affine(network.head, attention @ rows), label)
        losses.append(share * bag + (1 - share) * instance / network.classes)
    return torch.stack(losses).mean()


plain_predict = partial(argmax_labels, plain_logits)
