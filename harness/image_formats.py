"""Files of the kinds that cameras, microscopes and scanners write, and Pillow cannot."""

import io
from typing import Any

import pydicom
import tifffile
from numpy.typing import NDArray


def tiff(*pages: NDArray[Any], **options: Any) -> bytes:
    of_the_file = {name: options.pop(name) for name in ("bigtiff", "byteorder") if name in options}
    with tifffile.TiffWriter(output := io.BytesIO(), **of_the_file) as writer:
        for page in pages:
            writer.write(page, metadata=None, **options)
    return output.getvalue()


def netpbm(samples: NDArray[Any], white: int, *, plain: bool = False) -> bytes:
    kind = (2 if plain else 5) + (samples.ndim == 3)
    header = f"P{kind}\n# A comment\n{samples.shape[1]} {samples.shape[0]}\n{white}\n".encode()
    if plain:
        return header + " ".join(map(str, samples.ravel())).encode()
    return header + samples.astype(">u2" if white > 255 else "u1").tobytes()


def dicom(
    samples: NDArray[Any],
    photometric: str = "MONOCHROME2",
    bits: int | None = None,
    compressed: tuple[str, bytes] | None = None,
    **elements: Any,
) -> bytes:
    """`compressed` is a transfer syntax, and the samples in it."""
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    data.SOPInstanceUID = "1.2.3"
    data.set_pixel_data(
        samples, photometric, bits or 8 * samples.itemsize, generate_instance_uid=False
    )
    if compressed:
        data.file_meta.TransferSyntaxUID = pydicom.uid.UID(compressed[0])
        data.PixelData = pydicom.encaps.encapsulate([compressed[1]])
    for keyword, value in elements.items():
        setattr(data, keyword, value)
    data.save_as(output := io.BytesIO(), enforce_file_format=True)
    return output.getvalue()
