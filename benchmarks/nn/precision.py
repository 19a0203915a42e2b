"""Keeping delicate arithmetic out of half precision."""

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    """x in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def no_autocast(x: Tensor) -> torch.autocast:
    """A context without autocast on x's device."""
    return torch.autocast(x.device.type, enabled=False)
