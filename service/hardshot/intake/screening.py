"""Checking an upload's images before anything is stored, putting deep ones on one scale, and
dropping their metadata."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from hardshot.errors import InvalidError, TooLargeError, detached, listing, unreadable_images
from hardshot.intake.depth import one_scale
from hardshot.intake.entries import Entry, notices
from hardshot.intake.extent import measure
from hardshot.intake.manifest import Image, Manifest
from hardshot.intake.spool import Spool, Spooled, check_image_sizes
from hardshot.schemas import Notice
from hardshot_models import images
from hardshot_models.images import Extent, Header, SampleRange
from hardshot_models.spec.errors import ImageError, ImageTooLargeError

DECODED_SIZE = 32
_CHECKERS = 2  # More would take the cores and the memory of other users' requests.
# A photo is decoded to be checked. Threads slow small images down, and take memory for huge ones.
_PHOTO_BYTES = range(100_000, 16 * 10**6)


def screen(
    entries: Sequence[Entry], spool: Spool, inherited: SampleRange | None
) -> tuple[Manifest, list[Image]]:
    """A manifest of the readable images as they will be stored, and each of them as it was sent."""
    files, faults = _unpack(entries, spool)
    kept, extents, noted = {}, dict[str, Extent](), defaultdict(list)
    largest = max((file.size for file in files.values()), default=0)
    with ThreadPoolExecutor(_CHECKERS) as checkers:
        run = checkers.map if largest in _PHOTO_BYTES else map
        results = list(run(lambda file: _checked(file, spool), files.values()))
    for name, result in zip(files, results, strict=True):
        if isinstance(result, ImageError):
            faults[name] = result
            continue
        header, kept[name], extent = result
        extents |= {name: extent} if extent else {}
        for warning in header.warnings:
            noted[warning].append(name)
    if faults and not (kept and spool.options.skip_unreadable):
        raise refusal(faults, can_skip=not spool.options.skip_unreadable)
    scale = one_scale(extents, spool.options.depth, inherited)
    for name, mark in scale.marks.items():
        kept[name] = spool.derive(kept[name].path.read_bytes() + mark)
    stored = [
        Image(e.file, e.role or "query", e.label, content.key, content.size, test=e.is_test())
        for e in entries
        if (content := kept.get(e.file))
    ]
    sent = [replace(i, key=files[i.file].key, size=files[i.file].size) for i in stored]
    warnings = [n for warning, names in noted.items() for n in notices(*warning, names)]
    warnings = [*skipped_unreadable(faults), *warnings, *scale.warnings]
    paths = {content.key: content.path for content in kept.values()}
    return Manifest(stored, warnings, paths, sample_range=scale.sample_range), sent


def _unpack(
    entries: Sequence[Entry], spool: Spool
) -> tuple[dict[str, Spooled], dict[str, ImageError]]:
    """By name, each image's content, and why the others are skipped."""
    settings, files, faults = spool.settings, {}, {}
    if not spool.options.skip_unreadable:
        check_image_sizes({entry.file: entry.size for entry in entries}, settings)
    spool.check_total(sum(e.size for e in entries if e.size <= settings.max_image_bytes))
    for entry in entries:
        if entry.size > settings.max_image_bytes:
            faults[entry.file] = ImageError(f"is larger than {settings.limit('max_image_bytes')}")
            continue
        try:
            files[entry.file] = spool.add(entry)
        except InvalidError:
            if not spool.options.skip_unreadable:
                raise
            faults[entry.file] = ImageError("is damaged inside the archive")
    return files, faults


def _checked(file: Spooled, spool: Spool) -> tuple[Header, Spooled, Extent | None] | ImageError:
    """Check an image's header, strip it, and look for lost data. With `skip_unreadable`, decode it.
    An episode's large JPEGs are left to the worker, which finds lost data as it decodes them."""
    limits = spool.settings.pixel_limits
    try:
        header = images.check_image(file.path, limits)
        bare = images.strip_metadata(content := file.path.read_bytes())
        stored = file if bare == content else spool.derive(bare)
        if spool.options.skip_unreadable:
            images.load_image(file.path, DECODED_SIZE, limits)
        elif not (spool.for_episode and images.is_large_jpeg(stored.path)):
            images.check_data(file.path, limits)
        return header, stored, measure(file.path, limits) if header.needs_range else None
    except ImageError as error:
        return detached(error)


def refusal(faults: Mapping[str, ImageError], *, can_skip: bool) -> InvalidError | TooLargeError:
    problem = unreadable_images(faults, can_skip=can_skip)
    if all(isinstance(fault, ImageTooLargeError) for fault in faults.values()):
        return TooLargeError("image_too_large", problem.detail, problem.reasons)
    return problem


def skipped_unreadable(faults: Mapping[str, ImageError | str]) -> list[Notice]:
    reasons = listing([f"{file} {fault}" for file, fault in faults.items()], "; ")
    message = f"Skipped what could not be read: {reasons}."
    return [Notice(code="unreadable_image", message=message, files=list(faults))] if faults else []
