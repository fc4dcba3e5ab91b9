"""Queries that look unlike their class's support: the main cause of hard episodes."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from hardshot_models.analysis.findings.appearance import Property
from hardshot_models.analysis.findings.confusion import at_least
from hardshot_models.analysis.findings.evidence import GOOD, UNLABELLED, Evidence, rows_of
from hardshot_models.analysis.findings.long_frames import squeezed_unlike_support
from hardshot_models.analysis.findings.wording import in_words, quoted
from hardshot_models.spec.results import Finding, Fix

_KIND = "support_query_mismatch"
_FEWEST_QUERIES = 3
_MOVED_A_CLASS = 3
_EXAMPLES = 4
# A squared shift counts beyond so many times what chance gives, plus a share of the variance.
_TIMES_CHANCE_OF_ALL = 2.0
_TIMES_CHANCE_OF_ONE = 3.2
_LEAST_SHIFT = 0.15
_LEAST_VARIANCE = 1e-6  # As a share of the embeddings' squared length.
_STANDARD_ERRORS = 4
_PART_OF_A_SHIFT = 0.5
_UNKNOWN_SHARE = 0.12  # Shown with confidence. Of ordinary queries, about 5% are flagged.
_LISTED_UNKNOWN = 50
_FEWEST_UNKNOWN = 5
_MOST_OF_A_MISSING_CLASS = 0.5  # With more queries unknown than this, all have likely changed.

# The least difference worth naming, and what queries with less and with more of it are.
_DIFFERENCES = {
    Property.BRIGHTNESS: (0.4, "darker", "brighter"),
    Property.SHARPNESS: (0.5, "blurrier", "sharper or noisier"),
    Property.WARMTH: (0.3, "bluer in colour cast", "more orange in colour cast"),
    Property.GREENNESS: (0.2, "more purple in colour cast", "greener in colour cast"),
    Property.SHAPE: (0.9, "taller in shape", "wider in shape"),
}


def support_query_mismatch(evidence: Evidence) -> Iterator[Finding]:
    if squeezed_unlike_support(evidence).any():  # That has a finding of its own.
        return
    if finding := _shift(evidence) or _unknown_queries(evidence):
        yield finding


def _shift(evidence: Evidence) -> Finding | None:
    assigned, unknown = evidence.assigned, evidence.assessment.unknown & ~evidence.labelled
    if unknown.double().mean() <= _MOST_OF_A_MISSING_CLASS:
        assigned = assigned.masked_fill(unknown, UNLABELLED)
    sizes = assigned[assigned != UNLABELLED].bincount(minlength=len(evidence.classes))
    if not (ways := rows_of(sizes >= _FEWEST_QUERIES)):
        return None
    causes = _causes(evidence, assigned, ways)
    affected = sorted({way for each in causes.values() for way in each})
    shifted = affected or _shifted_classes(evidence, assigned, ways)
    # Only labels can show that a plain difference is harmless. A forecast may be misled by it.
    if evidence.measured or not causes:
        fine = evidence.recall >= GOOD
        shifted = [] if evidence.easy else [way for way in shifted if not fine[way]]
    if not shifted:
        return None
    classes = [evidence.classes[way] for way in shifted]
    everywhere = len(sizes) in (len(shifted), len(affected))
    whose = "The queries" if everywhere else f"The queries of {quoted(classes)}"
    if causes := causes or _causes(evidence, assigned, shifted):
        message = f"{whose} are {in_words(list(causes))} than the support."
    else:
        message = f"{whose} look unlike the support, by more than chance explains."
    if not evidence.measured:
        message += " The forecast may be too high."
    message += " Add support images that were taken as the queries were."
    queries = evidence.mistakes_first(torch.isin(assigned, torch.tensor(shifted)))
    files = [*evidence.support_of(shifted)[:_EXAMPLES], *queries[:_EXAMPLES]]
    moved = [file for way in shifted for file in evidence.spare_queries(way)[:_MOVED_A_CLASS]]
    return Finding(
        kind=_KIND,
        message=message,
        classes=classes,
        files=files,
        fix=Fix(move_to_support=moved) if moved else None,
    )


def _unknown_queries(evidence: Evidence) -> Finding | None:
    """The finding for many `unknown` queries. Labelled ones do not count, since their class is not
    missing."""
    unknown = evidence.mistakes_first(evidence.assessment.unknown & ~evidence.labelled)
    share = at_least(torch.tensor(len(unknown)), torch.tensor(len(evidence.truth)))
    if len(unknown) < _FEWEST_UNKNOWN or share < _UNKNOWN_SHARE:
        return None
    message = (
        f"{len(unknown)} of the {len(evidence.truth)} queries look like none of the support: "
        f"{in_words(unknown)}. A class may be missing, or its support may be spoilt."
    )
    return Finding(kind=_KIND, message=message, classes=[], files=unknown[:_LISTED_UNKNOWN])


def _shifted_classes(evidence: Evidence, assigned: Tensor, ways: Sequence[int]) -> list[int]:
    """Those whose queries' mean is far from their support's, for the variance about the two.

    A shift that all classes share shows sooner in their average than in any one.
    """
    shifts, scatters, sizes = _by_class(
        evidence.given, assigned, evidence.support, evidence.query, ways
    )
    variances = scatters.sum(dim=1) / (sizes.sum(dim=1) - 2)
    shifts /= (variances + _LEAST_VARIANCE * evidence.geometry.length).sqrt()[:, None]
    chances = sizes.reciprocal().sum(dim=1)
    excess = shifts.square().sum(dim=1) - _TIMES_CHANCE_OF_ONE * chances - _LEAST_SHIFT
    shared = shifts.mean(dim=0).square().sum() - _LEAST_SHIFT
    everywhere = len(ways) > 1 and shared > _TIMES_CHANCE_OF_ALL * chances.mean() / len(ways)
    order = excess.argsort(descending=True, stable=True).tolist()
    return [ways[index] for index in order if everywhere or excess[index] > 0]


def _causes(evidence: Evidence, assigned: Tensor, ways: Sequence[int]) -> dict[str, list[int]]:
    """How these classes' queries differ from their support, each with the classes that show it."""
    support, query = evidence.appearance.tensor_split([len(evidence.given)])
    shifts, scatters, sizes = _by_class(evidence.given, assigned, support, query, ways)
    variance, shift = scatters.sum(dim=0) / (sizes.sum() - sizes.numel()), shifts.mean(dim=0)
    error = (variance * sizes.reciprocal().sum()).sqrt() / len(ways)
    shown = shifts / shift >= _PART_OF_A_SHIFT
    return {
        words: [ways[row] for row in rows_of(shown[:, of])]
        for words, of in plain_differences(shift, error).items()
    }


def plain_differences(shift: Tensor, error: Tensor) -> dict[str, Property]:
    """By their words, the properties whose shift is worth naming, and far beyond its standard
    error."""
    return {
        more if shift[of] > 0 else less: of
        for of, (least, less, more) in _DIFFERENCES.items()
        if shift[of].abs() >= (_STANDARD_ERRORS * error[of]).clamp_min(least)
    }


def _by_class(
    given: Tensor, assigned: Tensor, support: Tensor, query: Tensor, ways: Sequence[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """A row a class: its queries' mean less its support's, the sums of squares about those two
    means, and its numbers of support images and queries."""
    shifts, scatters, sizes = [], [], []
    for way in ways:
        both = support[given == way], query[assigned == way]
        shifts.append(both[1].mean(dim=0) - both[0].mean(dim=0))
        scatters.append(
            torch.stack([len(each) * each.var(dim=0, correction=0) for each in both]).sum(0)
        )
        sizes.append([len(each) for each in both])
    return torch.stack(shifts), torch.stack(scatters), torch.tensor(sizes).to(support)
