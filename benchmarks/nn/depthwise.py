"""Depthwise convolution of token rows."""

from torch import Tensor
from torch.nn import functional as F


def convolve_rows(rows: Tensor, taps: Tensor, bias: Tensor | None, past: int) -> Tensor:
    """Filter each column of (N, channels) with taps (channels, length) that start `past` rows back.

    Seen as a channels-last image one pixel wide, the rows need no transposing and reach oneDNN's
    fast kernels. They are padded here, as oneDNN can get the taps' gradient wrong when it pads
    this widely itself.
    """
    padded = F.pad(rows, (0, 0, past, taps.shape[1] - 1 - past))
    image = padded[None, :, None].permute(0, 3, 1, 2)
    if not rows.is_cpu:  # channels-last would go to cuDNN, which plans anew for each bag size
        image = image.contiguous()
    mixed = F.conv2d(image, taps[:, None, :, None], bias, groups=len(taps))
    return mixed.permute(0, 2, 3, 1).flatten(0, 2)
