"""The HiClass reconstruction, written plainly: a slide and a class at a time."""

import torch
from torch.nn import functional as F

from tests.oracles.gated_trunk import affine, best_labels, trunk


def _head(head, slide):
    vectors = affine(head.project, slide).chunk(len(head.bias))
    logits = [w @ v + b for w, v, b in zip(head.weight, vectors, head.bias, strict=True)]
    return [vector.softmax(0) for vector in vectors], torch.stack(logits)


def _heads(network, bag):
    u, v = trunk(network, bag).chunk(2)
    return (
        _head(network.coarse_head, torch.cat([u, v.detach()])),
        _head(network.fine_head, torch.cat([v, u.detach()])),
    )


def _kl(p, q):
    return (p * (p / q).log()).sum()


def _mean(terms):
    return sum(terms) / len(terms) if terms else 0


def _slide_loss(network, bag, coarse, fine):
    settings, parents = network.settings, network.task.taxonomy.parents
    (coarse_q, coarse_logits), (q, z) = _heads(network, bag)
    family = [j for j, parent in enumerate(parents) if parent == parents[fine]]
    others = [j for j in range(len(parents)) if j not in family]

    a, b = coarse_q[coarse_logits.argmax()], q[z.argmax()]
    consistency = (_kl(a, (a + b) / 2) + _kl(b, (a + b) / 2)) / 2
    within = _mean([_kl(q[fine], q[j]) for j in family if j != fine])
    between = _mean([F.relu(settings.margin - _kl(q[fine], q[j])) for j in others])
    group = z[family].logsumexp(0) - z[fine]
    return (
        -coarse_logits.log_softmax(0)[coarse]
        - z.log_softmax(0)[fine]
        + settings.consistency_weight * consistency
        + settings.distance_weight * (within + between)
        + settings.group_weight * group
    )


def plain_loss(network, batch, progress):
    slides = zip(batch.bags, batch.label_ids["coarse"], batch.label_ids["fine"], strict=True)
    return _mean([_slide_loss(network, *slide) for slide in slides])


def plain_logits(network, bags):
    heads = [_heads(network, bag) for bag in bags]
    return {
        level: torch.stack([slide[i][1] for slide in heads])
        for i, level in enumerate(("coarse", "fine"))
    }


def plain_predict(network, bags):
    return best_labels(network, plain_logits(network, bags))
