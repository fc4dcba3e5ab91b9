"""Whether an upload with one class is of good parts, or has only been misread."""

from hardshot.intake.entries import Upload, is_archive
from hardshot.intake.layouts import names
from hardshot.schemas import Notice
from hardshot_models.spec.image_files import other_format


def implied_normal(upload: Upload) -> str | None:
    """The support's only class, unless something says that it is not meant as the good parts."""
    support = [entry for entry in upload.entries if entry.role == "support"]
    if len(labels := {entry.label for entry in support}) != 1 or not (name := labels.pop()):
        return None
    inner = {f"/{entry.file}".partition(f"/{name}/")[2].rpartition("/")[0] for entry in support}
    if len(inner) > 1:  # These folders may be the true classes.
        return None
    if names.is_good(name):
        return name
    is_no_class = names.is_container(name) or names.part_in(name) or names.is_defective(name)
    return None if is_no_class or _may_have_other_classes(upload, name) else name


def one_class(name: str) -> list[Notice]:
    """A warning, if a class was taken for the good parts and its name does not say so."""
    message = (
        f"The only class is {name}, so it is taken for good parts, and whatever is unlike it is "
        "flagged. To sort images into classes instead, put each class in a folder of its own, or "
        "add a table such as labels.csv."
    )
    return [] if names.is_good(name) else [Notice(code="one_class", message=message, files=[])]


def _may_have_other_classes(upload: Upload, name: str) -> bool:
    """In labels or images that were not read, or in `test/` beside `control/`."""
    own = next(entry.file for entry in upload.entries if entry.role == "support")
    beside = f"/{own}".partition(f"/{name}/")[0]
    folders = {f"/{entry.file}".rpartition("/")[0].lower() for entry in upload.entries}
    return (
        f"{beside}/test".lower() in folders
        or any(warning.code == "unused_table" for warning in upload.warnings)
        or any(
            is_archive(file)
            or other_format(b"", file)
            or any(map(names.is_annotations, names.words(file)))
            for file in upload.skipped
        )
    )
