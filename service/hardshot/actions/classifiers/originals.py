"""A classifier's labelled images and its test set as a zip, which can be uploaded again."""

import re
import zipfile
from pathlib import PurePosixPath
from typing import IO

from hardshot.actions.classifiers.access import Access
from hardshot.errors import ForbiddenError
from hardshot.intake.layouts.originals import INDEX_FILE, Index
from hardshot.process import space
from hardshot.storage import labels, samples
from hardshot.storage.blobs import DamagedFileError
from hardshot.storage.class_names import ClassNames
from hardshot_models.spec.image_files import SNIFF_BYTES, SUFFIXES, is_clutter, sniff_format

_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(
    r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[\d¹²³]) *(\.|$)", re.IGNORECASE
)
_BYTES_OF_A_NAME = 200  # File systems allow 255.


def write_originals(access: Access, output: IO[bytes]) -> None:
    """Write the zip to a temporary file. Only the images' uploader may, not even an admin."""
    with access.reading("predict") as (session, row):
        if row.user_id != access.caller.user_id or row.borrowed:
            detail = "Only whoever uploaded these images can download the originals."
            raise ForbiddenError("not_owner", detail)
        images = labels.of_version(session, row.id, None)
        names = ClassNames(session, row.id)
        tests = [
            labels.LabelledImage(sample.id, sample.file, sample.key, label)
            for sample in samples.test_set(session, row.id)
            if (label := names.true_label(sample))
        ]
    index, taken = Index(), {INDEX_FILE}
    learned = sorted({image.label for image in images})
    # An inspector may be tested on kinds of defect that it has not learned.
    unseen = sorted({image.label for image in tests}.difference(learned))
    folders = {name: _free_path("", name, "", taken) for name in (*learned, *unseen)}
    index.classes = {folders[name]: name for name in learned}
    test_folder = _free_path("", "test", "", taken)
    placed = [(image, folders[image.label]) for image in images]
    placed += [(image, f"{test_folder}/{folders[image.label]}") for image in tests]
    tested = {folder: image.label for image, folder in placed[len(images) :]}
    index.classes, index.test = index.classes | tested, sorted(tested)
    with zipfile.ZipFile(output, "w") as archive:
        for image, folder in placed:
            try:
                name, content = PurePosixPath(image.file), access.backend.blobs.read(image.key)
            except DamagedFileError:
                raise DamagedFileError([image.file]) from None
            space.check_temporary(len(content))
            known = name.suffix.lower() in SUFFIXES
            suffix = name.suffix if known else f".{sniff_format(content[:SNIFF_BYTES])}".lower()
            path = _free_path(f"{folder}/", name.name.removesuffix(suffix), suffix, taken)
            if name.name and path != f"{folder}/{name.name}":
                index.files[path] = name.name
            archive.writestr(path, content)
        archive.writestr(INDEX_FILE, index.model_dump_json(indent=2))


def _free_path(folder: str, stem: str, suffix: str, taken: set[str]) -> str:
    """An unused path that any system can unpack, even one that ignores letter case."""
    stem = stem.encode()[:_BYTES_OF_A_NAME].decode(errors="ignore")
    while len((safe := _UNSAFE.sub(_escaped, stem)).encode()) > _BYTES_OF_A_NAME:
        stem = stem[:-1]
    if not safe or is_clutter(safe) or _WINDOWS_DEVICE.match(safe):
        safe = f"_{safe}"
    path, copies = f"{folder}{safe}{suffix}", 1
    while path.casefold() in taken:
        copies += 1
        path = f"{folder}{safe}-{copies}{suffix}"
    taken.add(path.casefold())
    return path


def _escaped(character: re.Match[str]) -> str:
    """Percent-encode a character, so that names which differ only in it stay distinct."""
    return f"%{ord(character[0]):02X}"
