"""ViLa-MIL, written plainly: whole padded sentences, projected patches, a branch per level."""

from functools import cache

import torch
from safetensors import safe_open
from torch import nn

from tests.oracles.gated_trunk import affine, best_labels, gate, summed_cross_entropy


@cache
def _tables(folder):
    with safe_open(folder / "open_clip_model.safetensors", "pt") as file:
        return file.get_tensor("token_embedding.weight"), file.get_tensor("positional_embedding")


def plain_texts(network):
    tower, context = network.tower, network.context
    words, places = _tables(network.task.pretrained["text_tower"])
    padded = [[*ids, *[0] * (len(places) - len(context) - len(ids))] for ids in tower.token_ids]
    embedded = words[torch.tensor(padded)].to(context)
    x = torch.cat([embedded[:, :1], context.expand(len(padded), -1, -1), embedded[:, 1:]], dim=1)
    x = (x + places.to(context)).transpose(0, 1)
    future = nn.Transformer.generate_square_subsequent_mask(len(x)).to(context)
    for block in tower.resblocks:
        y = block.ln_1(x)
        x = x + block.attn(y, y, y, attn_mask=future, need_weights=False)[0]
        y = affine(block.mlp["c_fc"], block.ln_2(x))
        x = x + affine(block.mlp["c_proj"], y * torch.sigmoid(1.702 * y))
    x = tower.ln_final(x)
    ends = [x[len(context) + len(ids) - 1, i] for i, ids in enumerate(tower.token_ids)]
    return network.fit_text(torch.stack(ends) @ tower.text_projection)


def _branch(network, texts, bag):
    z = network.norm(network.prototypes + network.patch_attention(network.prototypes, bag, bag)[0])
    slide = (gate(network.score, z) @ z)[0]
    rows = torch.cat([z, bag])
    return (texts + network.text_attention(texts, rows, rows)[0]) @ slide


def plain_logits(network, bags):
    texts, coarse = plain_texts(network), len(network.task.taxonomy.coarse)
    return {
        level: torch.stack([_branch(network, level_texts, bag) for bag in bags])
        for level, level_texts in (("coarse", texts[:coarse]), ("fine", texts[coarse:]))
    }


def plain_loss(network, batch, progress):
    return summed_cross_entropy(plain_logits(network, batch.bags), batch)


def plain_predict(network, bags):
    return best_labels(network, plain_logits(network, bags))
