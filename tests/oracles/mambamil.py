"""MambaMIL from stock mambapy blocks, two to a layer, run on the network's parameters."""

from functools import cache, partial

import torch
from mambapy.mamba import MambaBlock, MambaConfig
from torch.func import functional_call
from torch.nn import functional as F

from tests.oracles.flat import (
    affine,
    argmax_labels,
    layer_norm,
    mean_cross_entropy,
    tanh_attention,
)


@cache
def stock_block(width):
    with torch.random.fork_rng(devices=[]):
        return MambaBlock(MambaConfig(d_model=width, n_layers=1))


def plain_branch(layer, branch, rows):
    shared = {"in_proj.weight": layer.in_proj.weight, "out_proj.weight": layer.out_proj.weight}
    weights = dict(branch.named_parameters()) | shared
    return functional_call(stock_block(rows.shape[1]), weights, rows[None], strict=True)[0]


def plain_encode(network, patches):
    rows = F.gelu(affine(network.embed[0], patches))
    rows = F.dropout(rows, network.settings.dropout, network.training)
    count, rate = len(rows), network.settings.rate
    padding = -count % rate
    order = torch.tensor([i for first in range(rate) for i in range(first, count + padding, rate)])
    for layer in network.layers:
        x = layer_norm(layer.norm, rows)
        reordered = plain_branch(layer, layer.reordered, F.pad(x, (0, 0, 0, padding))[order])
        rows = rows + plain_branch(layer, layer.stored, x) + reordered[order.argsort()][:count]
    rows = layer_norm(network.norm, rows)
    return tanh_attention(network.score, rows), rows


def plain_logits(network, patches):
    attention, rows = plain_encode(network, patches)
    return affine(network.head, attention @ rows)


plain_loss = partial(mean_cross_entropy, plain_logits)
plain_predict = partial(argmax_labels, plain_logits)
