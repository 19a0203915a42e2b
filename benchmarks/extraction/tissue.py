"""Finding the patches of a slide that hold tissue."""

import numpy as np
from scipy import ndimage

from benchmarks.extraction.slides import Slide

MIN_TISSUE_SHARE = 0.05
_CELL_PIXELS = 16
"""Patch pixels per overview pixel: 8 micrometres at 20×."""
_BLOCK_PIXELS = 4096
_MIN_CHROMA = 12
_GAP_CELLS = 9
_SPECK_CELLS = 40


def tissue_corners(slide: Slide, side: int, patch_size: int) -> np.ndarray:
    """(N, 2) top-left corners, row by row, on a grid of `side` full-resolution pixels."""
    cells = max(1, patch_size // _CELL_PIXELS)
    mask = tissue_mask(read_overview(slide, side, cells))
    share = mask.reshape(len(mask) // cells, cells, -1, cells).mean(axis=(1, 3))
    return np.argwhere(share >= MIN_TISSUE_SHARE)[:, ::-1] * side


def tissue_mask(overview: np.ndarray) -> np.ndarray:
    """Stain has colour; glass, shadows and black borders have none.

    The threshold is fixed, because one fitted to each slide finds tissue on an empty slide and
    loses pale tissue beside dark.
    """
    balanced = overview - _glass_colour(overview)
    stained = (np.ptp(balanced, axis=2) >= _MIN_CHROMA) & (np.ptp(overview, axis=2) >= _MIN_CHROMA)
    # Closing takes in lumina and fat cells.
    closed = ndimage.minimum_filter(ndimage.maximum_filter(stained, _GAP_CELLS), _GAP_CELLS)
    pieces, count = ndimage.label(closed)
    large = np.bincount(pieces[stained], minlength=count + 1) >= _SPECK_CELLS
    return large[pieces]


def _glass_colour(overview: np.ndarray) -> np.ndarray:
    """Some scanners tint the background."""
    sample = overview[::4, ::4].reshape(-1, 3)
    glass = sample[(sample.min(axis=1) >= 190) & (np.ptp(sample, axis=1) <= 2 * _MIN_CHROMA)]
    return np.median(glass, axis=0).astype(np.int16) if len(glass) else np.zeros(3, np.int16)


def read_overview(slide: Slide, side: int, cells: int) -> np.ndarray:
    """The slide at `cells` pixels per patch, read in blocks in case it has no pyramid."""
    columns, rows = (-(-length // side) for length in slide.size)
    step = max(1, min(_BLOCK_PIXELS // side, columns, rows))
    overview = np.empty((rows * cells, columns * cells, 3), np.uint8)
    for row in range(0, rows, step):
        for column in range(0, columns, step):
            block = slide.read((column * side, row * side), step * side, step * cells)
            place = overview[row * cells :, column * cells :][: block.height, : block.width]
            place[:] = np.asarray(block)[: place.shape[0], : place.shape[1]]
    return overview
