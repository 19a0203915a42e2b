"""Attention of every query to every key, with dropout on the weights, for long sequences."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from benchmarks.nn import ops

BLOCK_WEIGHTS = 2**20
RECOMPUTE_ABOVE_WEIGHTS = 2**27


def full_attention(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    """(heads, queries, width) and twice (heads, keys, width) → (heads, queries, width).

    PyTorch's fused CPU kernel has no dropout, and its fallback holds several queries × keys
    matrices at once. Blocks of queries stay in the cache, and bound memory when recomputed.
    """
    if not (dropout and query.is_cpu):
        return F.scaled_dot_product_attention(query[None], key[None], value[None], None, dropout)[0]
    heads, queries, width = query.shape
    weights = heads * queries * key.shape[1]
    query = query * width**-0.5
    if weights <= BLOCK_WEIGHTS // 4:
        return ops.dropout((query @ key.mT).softmax(2), dropout) @ value
    recompute = torch.is_grad_enabled() and weights > RECOMPUTE_ABOVE_WEIGHTS
    rows = max(256, BLOCK_WEIGHTS // key.shape[1])
    blocks = [
        checkpoint(_block, block, keys, values, dropout, use_reentrant=False)
        if recompute
        else _block(block, keys, values, dropout)
        for head, keys, values in zip(query, key.contiguous(), value.contiguous(), strict=True)
        for block in head.contiguous().split(rows)
    ]
    return torch.cat(blocks).view(heads, queries, width)


def _block(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    return ops.linear(ops.dropout(ops.linear(query, key).softmax(1), dropout), value.T)
