"""Reading the one image of a prediction: a body or a form's field, as bytes or in base64."""

import base64
import io
import itertools
import re
from dataclasses import dataclass
from posixpath import basename

from hardshot.errors import InvalidError, ServiceError, UnsupportedMediaError
from hardshot.intake.body import media_type
from hardshot.intake.depth import one_scale
from hardshot.intake.entries import clean_name, notices
from hardshot.intake.extent import measure
from hardshot.intake.multipart import split_parts
from hardshot.intake.screening import refusal
from hardshot.intake.spool import Spool, check_image_sizes
from hardshot.schemas import Notice
from hardshot.settings import Settings
from hardshot.storage.scratch import scratch_folder
from hardshot_models import images
from hardshot_models.spec.errors import ImageError

UNNAMED = "image"
_LONGEST_NAME = 200
_ENVELOPE_BYTES = 2**16
_DATA_URL = re.compile(r"\s{0,100}data:[^,]{0,1000},")
_IGNORED = b"= \t\n\r\v\f"
_CHARACTERS_A_STEP = 2**18  # No other thread runs during a step, not even the event loop's.
_DIGITS_A_GROUP = 4
_BASE64 = re.compile(rb"\s{0,100}(data:|https?://|[\w+/-]{32})")
_FIELD_NAME = re.compile(rb"[\w.%\[\]-]{1,100}=")
_MOST_FIELDS = 100
_ESCAPED = b"+/=:;,\r\n"
_OPTIONS = ("store", "depth")
_URL_ENCODED = "application/x-www-form-urlencoded"  # What curl calls any body, by default.
_BINARY = ("application/octet-stream", "binary/octet-stream", "application/x-image")
_RAW = ("", *_BINARY, "application/dicom", "text/plain", _URL_ENCODED)

_Field = tuple[str, str, bytes]
"""A form's field: its name, its file's name if it has one, and its content."""


@dataclass(frozen=True)
class SingleImage:
    file: str
    content: bytes
    needs_range: bool
    warnings: list[Notice]


def on_scale(
    image: SingleImage, settings: Settings, depth: int | None, inherited: images.SampleRange | None
) -> SingleImage:
    """A deep image gets the scale of brightness of those that its classifier learned from."""
    try:
        extent = measure(image.content, settings.pixel_limits)
    except ImageError as error:
        raise refusal({image.file: error}, can_skip=False) from None
    scale = one_scale({image.file: extent}, depth, inherited)
    content = image.content + scale.marks[image.file]
    return SingleImage(image.file, content, False, image.warnings + scale.warnings)


def check_body_size(size: int, settings: Settings) -> None:
    """Base64 takes four bytes for three."""
    check_image_sizes({"the image": (size - _ENVELOPE_BYTES) * 3 // 4}, settings)


def from_body(body: bytes, content_type: str, file: str | None, settings: Settings) -> SingleImage:
    kind = media_type(content_type)
    if kind == "multipart/form-data":
        with scratch_folder() as folder:
            parts = split_parts(io.BytesIO(body), content_type, Spool(folder, settings))
            fields = [(p.field, basename(p.filename or ""), p.path.read_bytes()) for p in parts]
        return _only_image(fields, file, settings)
    if kind not in _RAW and not kind.startswith("image/"):
        raise UnsupportedMediaError(
            "unsupported_media_type",
            "Send one image as the body with a type such as 'image/jpeg', in a form, or as JSON "
            f"with base64 in 'image'. This body's type is '{kind}'.",
        )
    if _FIELD_NAME.match(body) and body.isascii():
        pairs = (pair.partition(b"=") for pair in body.split(b"&", _MOST_FIELDS))
        fields = [(name.decode(), "", _unescaped(value)) for name, _, value in pairs]
        return _only_image(fields, file, settings)
    try:
        return _checked(file, _unescaped(body) if body.isascii() else body, settings)
    except InvalidError as error:
        if kind == _URL_ENCODED and b"\n" not in body and not _BASE64.match(body):
            error.detail = (
                "The body is not a whole image. With curl, send it as --data-binary @FILE: "
                "-d drops some of a file's bytes, and without the @ only its name is sent."
            )
        raise


def _only_image(fields: list[_Field], file: str | None, settings: Settings) -> SingleImage:
    """The one image among a form's fields. The others, such as a camera's name, are ignored."""
    if options := [name for name, _, _ in fields if name in _OPTIONS]:
        detail = f"Give '{options[0]}' in the URL's query. It has no effect as a form's field."
        raise InvalidError("invalid_request", detail)
    if not 0 < len(fields) <= _MOST_FIELDS:
        detail = f"The form must hold one image, and at most {_MOST_FIELDS} fields in all."
        raise InvalidError("not_one_image", detail)
    found, faults = list[SingleImage](), list[ServiceError]()
    for _, own, content in sorted(fields, key=lambda field: -len(field[-1])):
        try:
            found.append(_checked(file or own, content, settings))
        except ServiceError as error:
            if own and b"\0" in content:  # A damaged image, since text has no NUL.
                raise
            faults.append(error)
        if len(found) > 1:
            detail = "The form holds several images. Send one, or upload them as samples."
            raise InvalidError("not_one_image", detail)
    if found:
        return found[0]
    if any(own or _BASE64.match(content) for _, own, content in fields):
        raise faults[0]
    detail = "The form holds only text. Send the image as a file, as with curl -F image=@FILE."
    raise InvalidError("not_one_image", detail)


def _unescaped(text: bytes) -> bytes:
    """Undo the URL encoding of base64. A plus stays one, since many senders do not escape it."""
    for byte, form in itertools.product(_ESCAPED, (b"%%%02X", b"%%%02x")):
        text = text.replace(form % byte, bytes([byte]))
    return text


def _checked(file: str | None, content: bytes, settings: Settings) -> SingleImage:
    if _BASE64.match(content) and content.isascii():
        content = decode_base64(content.decode())
    name = clean_name(file or UNNAMED)[-_LONGEST_NAME:]
    check_image_sizes({name: len(content)}, settings)
    try:
        header = images.check_image(io.BytesIO(content), settings.pixel_limits)
        content = images.strip_metadata(content)
    except ImageError as error:
        raise refusal({name: error}, can_skip=False) from None
    warnings = [notice for warning in header.warnings for notice in notices(*warning, [name])]
    return SingleImage(name, content, header.needs_range, warnings)


def decode_base64(text: str) -> bytes:
    """Decode plain base64 or a data URL, in either alphabet, ignoring line breaks and padding."""
    prefix, content, digits = _DATA_URL.match(text), io.BytesIO(), b""
    try:
        for start in range(prefix.end() if prefix else 0, len(text), _CHARACTERS_A_STEP):
            step = text[start : start + _CHARACTERS_A_STEP].encode("ascii")
            digits += step.translate(None, _IGNORED)
            whole = len(digits) - len(digits) % _DIGITS_A_GROUP
            content.write(base64.b64decode(digits[:whole], b"-_", validate=True))
            digits = digits[whole:]
        padding = b"=" * (-len(digits) % _DIGITS_A_GROUP)
        content.write(base64.b64decode(digits + padding, b"-_", validate=True))
    except ValueError:
        detail = "An image sent as text must be base64 or a data URL. No address is fetched."
        if text.startswith("data:") and not prefix:
            detail = "The data URL has no data. curl -F cuts it at the ';', so use --form-string."
        raise InvalidError("invalid_base64", detail) from None
    return content.getvalue()
