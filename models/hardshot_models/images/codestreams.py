"""The size of a JPEG or JPEG 2000 stream, which need not be what the file around it says."""

import math
import struct
from dataclasses import dataclass

from hardshot_models.images.opened import PixelLimits, check_size

_JPEG_2000_START = b"\xff\x4f\xff\x51"
# Each has tables of its own, which the decoder allocates before it reads any.
_MOST_TILE_BANDS = 20_000
_JPEG_FRAMES = {0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA, 0xCB, 0xF7}


@dataclass(frozen=True)
class Codestream:
    width: int
    height: int
    bands: int
    bits: int
    signed: bool = False

    def check(self, kind: str, limits: PixelLimits) -> int:
        return check_size(kind, self.width, self.height, limits, self.bands, self.bits)


def read_codestream(content: bytes) -> Codestream:
    return _jpeg(content) if content.startswith(b"\xff\xd8") else _jpeg_2000(content)


def _jpeg(content: bytes) -> Codestream:
    """Lossless JPEG and JPEG-LS too."""
    at = 2
    while content[at + 1] not in _JPEG_FRAMES:
        if content[at] != 0xFF:
            raise ValueError("no JPEG frame")
        at += 1 if content[at + 1] == 0xFF else 2 + int.from_bytes(content[at + 2 : at + 4])
    bits, height, width, bands = struct.unpack_from(">BHHB", content, at + 4)
    return Codestream(width, height, bands, bits)


def _jpeg_2000(content: bytes) -> Codestream:
    at = 0
    while not content.startswith(_JPEG_2000_START, at):
        length, box = struct.unpack_from(">I4s", content, at)
        header = 16 if length == 1 else 8
        length = int.from_bytes(content[at + 8 : at + 16]) if length == 1 else length
        at += header if box == b"jp2c" else max(length, header)
    right, bottom, left, top, across, down, bands, depth = struct.unpack_from(
        ">6I8xHB", content, at + 8
    )
    if math.ceil(right / across) * math.ceil(bottom / down) * bands > _MOST_TILE_BANDS:
        raise ValueError("too many JPEG 2000 tiles")
    return Codestream(right - left, bottom - top, bands, (depth & 0x7F) + 1, depth > 0x7F)
