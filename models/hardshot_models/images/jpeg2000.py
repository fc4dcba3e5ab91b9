"""JPEG 2000, as a JP2 file or a bare codestream."""

from typing import IO

from hardshot_models.images.codestreams import read_codestream
from hardshot_models.images.depth import stated_range
from hardshot_models.images.opened import Opened, PixelLimits, library
from hardshot_models.images.pillow import open_with_pillow, read_header
from hardshot_models.images.raster import Raster, as_alpha, colour_bands


def open_jpeg_2000(stream: IO[bytes], limits: PixelLimits) -> Opened:
    stream.seek(0)
    content = stream.read()
    header = read_codestream(content)
    pixels, colours = header.check("JPEG 2000", limits), colour_bands(header.bands)
    extra, sample_range = header.bands - colours, stated_range(header.bits, signed=header.signed)
    if sample_range == (0, 255) and (
        not extra or (header.bands == 4 and read_header(stream, "JPEG2000").mode == "CMYK")
    ):
        return open_with_pillow(stream, "JPEG2000", limits)

    def read(side: int) -> Raster:
        samples = library("imagecodecs").jpeg2k_decode(content, planar=False)
        samples = samples.reshape(header.height, header.width, header.bands)
        alpha = as_alpha(samples[..., -1], header.bits) if extra == 1 else None
        return Raster(samples[..., :colours], sample_range, alpha)

    return Opened(
        read, pixels, not sample_range, has_more_bands=extra > 0, may_have_alpha=extra == 1
    )
