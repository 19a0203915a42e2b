"""S4MIL with the whole (channels, modes, N) table, and gradients through every patch."""

from functools import partial

import torch
from torch.fft import irfft, rfft
from torch.nn import functional as F

from tests.oracles.flat import affine, argmax_labels, layer_norm, mean_cross_entropy


def plain_logits(network, patches):
    u = layer_norm(network.norm, affine(network.embed[0], patches).relu()).T
    count, s4d = len(patches), network.kernel
    poles = -s4d.log_decay.exp() + 1j * s4d.frequency
    exponent = poles * s4d.log_step.exp()[:, None]
    weights = torch.view_as_complex(s4d.readout) * (exponent.exp() - 1) / poles
    table = (exponent[..., None] * torch.arange(count, device=u.device)).exp()
    kernel = 2 * torch.einsum("hj,hjt->ht", weights, table).real
    y = irfft(rfft(u.to(kernel.dtype), 2 * count) * rfft(kernel, 2 * count), 2 * count)[:, :count]
    value, gate = affine(network.mix, F.gelu(y + s4d.skip[:, None] * u).T).chunk(2, dim=1)
    return affine(network.head, (value * gate.sigmoid()).max(0).values)


plain_loss = partial(mean_cross_entropy, plain_logits)
plain_predict = partial(argmax_labels, plain_logits)
