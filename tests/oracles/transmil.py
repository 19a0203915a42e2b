"""TransMIL with all its padding, both layers in full and three grid convolutions."""

import math
from functools import partial

import torch
from torch.nn import functional as F

from tests.oracles.flat import affine, argmax_labels, layer_norm, mean_cross_entropy


def plain_layer(network, layer, tokens):
    """The layer's output, and the two factors FZ and G of its attention matrix."""
    count, width = tokens.shape
    landmarks = width // 2
    x = F.pad(layer_norm(layer.norm, tokens), (0, 0, -count % landmarks, 0))
    q, k, v = (
        affine(projection, x).view(len(x), 8, -1).transpose(0, 1)
        for projection in (layer.query, layer.key, layer.value)
    )
    q = q / math.sqrt(width / 8)
    q_marks, k_marks = (t.unflatten(1, (landmarks, -1)).mean(2) for t in (q, k))
    f = (q @ k_marks.mT).softmax(2)
    a = (q_marks @ k_marks.mT).softmax(2)
    g = (q_marks @ k.mT).softmax(2)
    z = a.mT / (a.sum(2).max() * a.sum(1).max())
    eye = torch.eye(landmarks).to(a)
    for _ in range(6):
        az = a @ z
        z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
    fz = f @ z
    # With padding=(16, 0) instead, oneDNN gets the filter's float32 gradient wrong.
    local = F.conv2d(F.pad(v, (0, 0, 16, 16)), layer.value_filter.weight[..., None], groups=8)
    mixed = affine(layer.out[0], (fz @ (g @ v) + local).transpose(0, 1).flatten(1))
    return tokens + F.dropout(mixed, network.settings.dropout, network.training)[-count:], fz, g


def plain_second_layer(network, patches):
    rows = affine(network.embed[0], patches).relu()
    side = math.ceil(math.sqrt(len(rows)))
    tokens = torch.cat([network.class_token, rows, rows[: side * side - len(rows)]])
    tokens, _, _ = plain_layer(network, network.first, tokens)
    grid = tokens[1:].T.reshape(-1, side, side)
    grid = grid + sum(
        F.conv2d(grid, layer.weight, layer.bias, padding="same", groups=len(grid))
        for layer in network.positions.filters
    )
    return plain_layer(network, network.second, torch.cat([tokens[:1], grid.flatten(1).T]))


def plain_logits(network, patches):
    tokens, _, _ = plain_second_layer(network, patches)
    return affine(network.head, layer_norm(network.norm, tokens)[0])


plain_loss = partial(mean_cross_entropy, plain_logits)
plain_predict = partial(argmax_labels, plain_logits)
