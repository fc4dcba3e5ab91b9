"""DICOM, shown as a viewer would: rescaled, and through the file's first window."""

import importlib.util
import io
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from hardshot_models.images.codestreams import read_codestream
from hardshot_models.images.depth import SampleRange, range_of_depth, stated_range
from hardshot_models.images.opened import Opened, PixelLimits, check_size, library
from hardshot_models.images.raster import Raster
from hardshot_models.spec.errors import ImageError

_DEFLATED = b"1.2.840.10008.1.2.1.99"
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def open_dicom(stream: IO[bytes], limits: PixelLimits) -> Opened:
    if not importlib.util.find_spec("pydicom"):
        raise ImageError(
            "is a DICOM file, which needs Hardshot's 'dicom' extra: "
            "run `pip install '.[dicom]'` in its checkout, or convert the file to PNG"
        )
    stream.seek(0)
    content = stream.read()  # Read from memory, a damaged length cannot claim more than there is.
    if _DEFLATED in content:  # pydicom would inflate it without a limit.
        raise ImageError("is a deflated DICOM file; save it again uncompressed")
    data = library("pydicom").dcmread(io.BytesIO(content))
    if not any(element in data for element in _PIXEL_ELEMENTS):
        raise ImageError("is a DICOM file with no image in it, or is cut short")
    pixels = check_size(
        "DICOM", data.Columns, data.Rows, limits, data.SamplesPerPixel, data.BitsAllocated
    )
    decoder, sample_range = _decoder(data), _sample_range(data)

    def read(side: int) -> Raster:
        samples = _shown(data, _first_frame(data, decoder, limits))
        samples = samples.reshape(data.Rows, data.Columns, -1)
        return Raster(
            samples, sample_range, inverted=data.PhotometricInterpretation == "MONOCHROME1"
        )

    frames = int(data.get("NumberOfFrames") or 1)
    return Opened(read, pixels, not sample_range, has_more_pages=lambda: frames > 1)


def _decoder(data: Any) -> str | None:
    """Its name in imagecodecs, or None where pydicom needs no help."""
    uid, syntax = library("pydicom.uid"), data.file_meta.TransferSyntaxUID
    for name, syntaxes in (
        (None, uid.UncompressedTransferSyntaxes + uid.RLETransferSyntaxes),
        ("jpeg_decode", uid.JPEGTransferSyntaxes),
        ("jpegls_decode", uid.JPEGLSTransferSyntaxes),
        ("jpeg2k_decode", uid.JPEG2000TransferSyntaxes),
    ):
        if syntax in syntaxes:
            return name
    raise ImageError(f"is a DICOM file in {syntax.name}; save it again uncompressed")


def _first_frame(data: Any, decoder: str | None, limits: PixelLimits) -> NDArray[Any]:
    if decoder is None:
        return np.asarray(library("pydicom.pixels").pixel_array(data, index=0))
    frames = int(data.get("NumberOfFrames") or 1)
    frame = next(library("pydicom.encaps").generate_frames(data.PixelData, number_of_frames=frames))
    read_codestream(frame).check("DICOM", limits)
    if b"\xff\xd9" not in frame:  # The JPEG-LS decoder would search for it for a long time.
        raise EOFError("its frame has no end marker")
    samples: NDArray[Any] = getattr(library("imagecodecs"), decoder)(frame)
    if data.PixelRepresentation and samples.dtype.kind == "u":  # JPEG has no signed samples.
        spare = 8 * samples.itemsize - data.BitsStored
        samples = (samples << spare).view(f"i{samples.itemsize}") >> np.int8(spare)
    return samples


def _shown(data: Any, stored: NDArray[Any]) -> NDArray[Any]:
    tables = library("pydicom.pixels")
    if data.PhotometricInterpretation == "PALETTE COLOR":
        return np.asarray(tables.apply_color_lut(stored, data))[..., :3]
    if data.SamplesPerPixel > 1:
        return stored
    values = tables.apply_modality_lut(stored, _group(data, "PixelValueTransformationSequence"))
    if data.get("VOILUTSequence") and not _window(data):
        values = tables.apply_voi(values.astype(np.int32), data)
    return np.asarray(values)


def _sample_range(data: Any) -> SampleRange | None:
    if data.PhotometricInterpretation == "PALETTE COLOR":
        entries, _, _ = data.RedPaletteColorLookupTableDescriptor
        narrow = len(data.get("RedPaletteColorLookupTableData", b"")) == entries > 0
        return range_of_depth(8 if narrow else 16)
    if data.SamplesPerPixel == 1:
        if window := _window(data):
            return window
        if tables := data.get("VOILUTSequence") or data.get("ModalityLUTSequence"):
            return stated_range(tables[0].LUTDescriptor[2])
    signed = bool(data.get("PixelRepresentation"))
    if not (stored := stated_range(data.get("BitsStored", 0), signed=signed)):
        return None
    low, high = sorted(_shown(data, np.array(stored)).tolist())
    return (low, high) if low < high else None


def _window(data: Any) -> SampleRange | None:
    """The standard's linear function (PS3.3 C.11.2.1.2), or the exact one for a narrow window."""
    group = _group(data, "FrameVOILUTSequence")
    if group.get("WindowCenter") is None or group.get("WindowWidth") is None:
        return None
    centre, width = (float(np.ravel(each)[0]) for each in (group.WindowCenter, group.WindowWidth))
    exact = width < 2 or group.get("VOILUTFunction") == "LINEAR_EXACT"
    low, high = centre - width / 2, centre + width / 2 - (0 if exact else 1)
    return (low, high) if low < high else None


def _group(data: Any, name: str) -> Any:
    """Where the first frame's values of this kind are. An enhanced file nests them."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if (frames := data.get(groups)) and (group := frames[0].get(name)):
            return group[0]
    return data
