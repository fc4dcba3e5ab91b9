"""JPEG, including a file that lacks only its last bytes."""

import io
import re
from collections import Counter
from typing import IO

import numpy as np
from PIL.JpegImagePlugin import JpegImageFile

from hardshot_models.images import pillow
from hardshot_models.images.frames import Pixels
from hardshot_models.images.opened import Opened, PixelLimits, check_size
from hardshot_models.spec.errors import ImageError

_END = b"\xff\xd9"
# Arbitrary data, also after each restart marker that a decoder may be waiting for.
_OTHER_ENDING = b"".join(bytes([*range(255), 0xFF, 0xD0 + restart]) for restart in range(8)) + _END
_SCAN_HEADER = re.compile(rb"\xff\xda\0(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")
_COEFFICIENTS = 64
_BLOCK_ROWS = 16
_MOST_LOST_SHARE = 0.03
_MOST_PROGRESSIVE_PIXELS = 13_000_000


def open_jpeg(stream: IO[bytes], limits: PixelLimits) -> Opened:
    # Not Image.open, whose process-wide pixel limit is below ours. An MPO's first frame is a
    # plain JPEG.
    stream.seek(0)
    image = JpegImageFile(stream)
    pixels, scan_start = check_size("JPEG", *image.size, limits), stream.tell()
    stream.seek(-len(_END), io.SEEK_END)
    truncated = False
    if stream.read() != _END:  # Phones append videos and notes, too.
        stream.seek(0)
        content = stream.read()
        if truncated := content.find(_END, scan_start) < 0:
            if not _is_nearly_whole(image, content, scan_start):
                raise ImageError("is damaged or cut short (much of its picture is missing)")
            image = JpegImageFile(io.BytesIO(content + _END))
    held = pixels if "progressive" in image.info else 0
    return Opened(lambda side: pillow.read(image, stream, side), held, truncated=truncated)


def _is_nearly_whole(image: JpegImageFile, content: bytes, scan_start: int) -> bool:
    """The rows that are lost begin where two different endings give different pixels."""
    if progressive := "progressive" in image.info:
        if not _reaches_last_scan(content, scan_start, len(image.getbands())):
            return False
        if image.width * image.height > _MOST_PROGRESSIVE_PIXELS:
            return True  # Too large to decode twice, and the last scan adds only fine detail.
    one, other = (_grey(content + end, reduced=not progressive) for end in (_END, _OTHER_ENDING))
    differing = np.flatnonzero((one != other).reshape(len(one), -1).any(axis=1))
    lost = 1 - differing[0] / len(one) if differing.size else 0
    last_blocks = min(_BLOCK_ROWS / image.height, 1 / 3)
    return bool(lost <= last_blocks + _MOST_LOST_SHARE)


def _grey(content: bytes, *, reduced: bool) -> Pixels:
    image = JpegImageFile(io.BytesIO(content))
    image.draft("L", (1, 1) if reduced else None)
    return np.asarray(image)


def _reaches_last_scan(content: bytes, scan_start: int, bands: int) -> bool:
    """Whether the scans that have begun bring each coefficient of each band to its last bit."""
    finished = Counter[int]()
    for header in _SCAN_HEADER.finditer(content, content.rfind(b"\xff\xda", 0, scan_start)):
        end = header.end() + 2 * header[0][-1]
        first, last, bits = content[end : end + 3].ljust(3, b"\xff")
        if bits & 0x0F == 0:
            finished.update(dict.fromkeys(content[header.end() : end : 2], last - first + 1))
    return finished.total() >= _COEFFICIENTS * bands
