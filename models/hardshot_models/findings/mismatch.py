"""Queries that look unlike their class's support: the main cause of hard episodes."""

from collections.abc import Iterator

import torch

from hardshot_models.findings.evidence import Evidence, rows_of
from hardshot_models.findings.finding import Finding, Fix, in_words, quoted

_KIND = "support_query_mismatch"
_FEWEST_QUERIES = 3
_MOVED_A_CLASS = 3
# A shift counts beyond this many times what chance gives, plus this share of the variance.
_TIMES_CHANCE = 1.6
_LEAST_SHIFT = 0.1
_UNKNOWN_SHARE = 0.2
_FEWEST_UNKNOWN = 4
_LEAST_VARIANCE = 1e-6  # As a share of the embeddings' squared length.


def support_query_mismatch(evidence: Evidence) -> Iterator[Finding]:
    if shifted := _shifted_classes(evidence):
        classes = [evidence.classes[way] for way in shifted]
        files = [evidence.support_files[r] for w in shifted for r in rows_of(evidence.given == w)]
        moved = [file for way in shifted for file in evidence.labelled_as(way)[:_MOVED_A_CLASS]]
        message = (
            f"The queries of {quoted(classes)} look unlike the support ({in_words(files)}). One "
            "or the other may be blurred, noisy, untypical or from another camera. Add support "
            "images that were taken as the queries were."
        )
        yield Finding(_KIND, message, classes, files, Fix(move_to_support=moved) if moved else None)

    unknown = evidence.mistakes_first(evidence.assessment.unknown)
    if len(unknown) >= max(_FEWEST_UNKNOWN, _UNKNOWN_SHARE * len(evidence.truth)):
        message = (
            f"{len(unknown)} of the {len(evidence.truth)} queries look like none of the support: "
            f"{in_words(unknown)}. A class may be missing, or its support may be spoilt."
        )
        yield Finding(_KIND, message, [], unknown)


def _shifted_classes(evidence: Evidence) -> list[int]:
    """Those whose queries' mean is far from their support's, for the variance about the two.

    A shift that all classes share shows sooner in their average than in any one.
    """
    assigned = evidence.soft_labels.argmax(dim=-1)
    ways = rows_of(assigned.bincount(minlength=len(evidence.classes)) >= _FEWEST_QUERIES)
    shifts, chances = [], []
    for way in ways:
        support, query = evidence.support[evidence.given == way], evidence.query[assigned == way]
        scatter = sum((each - each.mean(dim=0)).square().sum() for each in (support, query))
        variance = (
            scatter / (len(support) + len(query) - 2) + _LEAST_VARIANCE * evidence.geometry.length
        )
        shifts.append((support.mean(dim=0) - query.mean(dim=0)) / variance.sqrt())
        chances.append(1 / len(support) + 1 / len(query))
    if not ways:
        return []
    shift, chance = torch.stack(shifts), _TIMES_CHANCE * torch.tensor(chances)
    excess = shift.square().sum(dim=1) - chance - _LEAST_SHIFT
    shared = shift.mean(dim=0).square().sum() > chance.mean() / len(ways) + _LEAST_SHIFT
    order = excess.argsort(descending=True, stable=True).tolist()
    return [ways[index] for index in order if shared or excess[index] > 0]
