"""Small slides that OpenSlide opens."""

import struct
import zlib

import numpy as np

GLASS = (242, 242, 242)
PINK = (220, 130, 180)
TILE = 256


def picture(width, height, *boxes, glass=GLASS, stain=PINK):
    """Glass with textured tissue in each (x, y, width, height)."""
    image = np.full((height, width, 3), glass, np.uint8)
    rng = np.random.default_rng(0)
    for x, y, w, h in boxes:
        texture = rng.integers(0, 20, (h // 8, w // 8, 1)).repeat(8, 0).repeat(8, 1)
        image[y : y + h, x : x + w] = stain - texture
    return image


def write_slide(path, image, mpp=0.5, downsamples=(1,)):
    """A tiled, deflated TIFF pyramid."""
    data = bytearray(b"II*\0\0\0\0\0")
    link = 4

    def append(chunk):
        data.extend(b"\0" * (len(data) % 2) + chunk)
        return len(data) - len(chunk)

    for downsample in downsamples:
        level = image[::downsample, ::downsample]
        height, width, _ = level.shape
        padded = np.pad(level, [(0, -height % TILE), (0, -width % TILE), (0, 0)])
        tiles = [
            zlib.compress(padded[y : y + TILE, x : x + TILE].tobytes(), 1)
            for y in range(0, height, TILE)
            for x in range(0, width, TILE)
        ]
        tags = {256: [width], 257: [height], 258: [8] * 3, 259: [8], 262: [2], 277: [3], 284: [1]}
        tags |= {254: [int(downsample > 1)], 322: [TILE], 323: [TILE]}
        tags |= {324: [append(tile) for tile in tiles], 325: [len(tile) for tile in tiles]}
        if mpp:
            per_centimetre = [round(1e6 / mpp), 100]
            tags |= {282: per_centimetre, 283: per_centimetre, 296: [3]}
        entries = b""
        for tag, values in sorted(tags.items()):
            kind, count = (5, 1) if tag in (282, 283) else (4, len(values))
            packed = struct.pack(f"<{len(values)}I", *values)
            value = values[0] if len(values) == 1 else append(packed)
            entries += struct.pack("<HHII", tag, kind, count, value)
        directory = append(struct.pack("<H", len(tags)) + entries + bytes(4))
        struct.pack_into("<I", data, link, directory)
        link = len(data) - 4
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
