"""Chang et al., written plainly."""

import torch
from torch.nn import functional as F

from tests.oracles.gated_trunk import affine, best_labels, summed_cross_entropy, trunk


def plain_logits(network, bags):
    first_norm, layer, second_norm, _ = network.neck
    slides = torch.stack([trunk(network, bag) for bag in bags])
    features = F.elu(second_norm(affine(layer, first_norm(slides))))
    u, v = features[:, :300], features[:, 300:]
    return {
        "coarse": affine(network.coarse_head, torch.cat([u, v.detach()], 1)),
        "fine": affine(network.fine_head, v),
    }


def plain_loss(network, batch, progress):
    return summed_cross_entropy(plain_logits(network, batch.bags), batch)


def plain_predict(network, bags):
    return best_labels(network, plain_logits(network, bags))
