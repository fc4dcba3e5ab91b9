"""Putting the 16-bit and float images of an upload on one scale of brightness."""

from collections.abc import Mapping
from dataclasses import dataclass

from hardshot.intake.entries import notices
from hardshot.schemas import Notice
from hardshot_models import images
from hardshot_models.images import Extent, SampleRange


@dataclass(frozen=True)
class Scale:
    marks: dict[str, bytes]
    """By name, what to append to each image, to state its range."""
    sample_range: SampleRange | None
    """What later uploads inherit."""
    warnings: list[Notice]


def one_scale(
    extents: Mapping[str, Extent], depth: int | None, inherited: SampleRange | None
) -> Scale:
    """Give one sample range to the images whose header `needs_range`. A `depth` in bits overrules
    the inherited range."""
    given = inherited if depth is None else images.range_of_depth(depth)
    if not extents:
        return Scale({}, given, [])
    common = given or images.common_range(extents.values())
    apart = {name: each for name, each in extents.items() if each.in_other_units(common)}
    together = [name for name in extents if name not in apart]
    marks = dict.fromkeys(together, images.range_mark(common))
    if given:
        origin = "of the earlier images" if depth is None else f"of depth={depth}"
        why = (
            f"These images have values outside the range {origin}, {_words(common)}, which were "
            "clipped. Set `depth` to the bits that the sensor writes"
        )
        grey_level = (common[1] - common[0]) / 255
        low, high = common[0] - grey_level, common[1] + grey_level
        clipped = [n for n in together if extents[n].low < low or extents[n].high > high]
        warnings = notices("clipped_values", why, clipped)
    else:
        warnings = _guessed(common, together)
    if apart:
        own = images.joint_range(apart.values())
        marks |= dict.fromkeys(apart, images.range_mark(own))
        warnings += _guessed(own, list(apart))
    return Scale(marks, common, warnings)


def _guessed(sample_range: SampleRange, files: list[str]) -> list[Notice]:
    why = (
        f"These images do not state their depth, so {_words(sample_range)} was taken as black to "
        "white in all of them. Set `depth`, in bits, to overrule that"
    )
    return notices("guessed_depth", why, files)


def _words(sample_range: SampleRange) -> str:
    return " to ".join(f"{value:,.6g}" for value in sample_range)
