"""Copies and near copies: under two labels, or in both the support and the queries."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hardshot_models.assessment.geometry import mean_where, squared_distances
from hardshot_models.findings.evidence import UNLABELLED, Evidence, rows_of
from hardshot_models.findings.finding import Finding, Fix, in_words

# A copy is this much nearer than a typical image's third neighbour, in squared distance. The
# third, because the first and second may be copies themselves.
_FEATURES_SHARE, _SKETCHES_SHARE, _NEIGHBOUR = 0.07, 0.01, 3
_MOST_CONFLICTS, _ROWS_AT_ONCE = 10, 500


def duplicates(evidence: Evidence) -> Iterator[Finding]:
    labels, count = torch.cat([evidence.given, evidence.truth]), len(evidence.given)
    copies = _copies(torch.cat([evidence.support, evidence.query])[None], _FEATURES_SHARE)
    if evidence.sketches.numel():
        copies |= _copies(evidence.sketches[None], _SKETCHES_SHARE)
    labelled = labels != UNLABELLED
    conflicts = (copies & (labels[:, None] != labels) & labelled[:, None] & labelled).triu()
    yield from _under_two_labels(evidence, conflicts, labels.tolist())
    yield from _in_both(evidence, copies[count:, :count] & ~conflicts.T[count:, :count])


def _copies(features: Tensor, share: float) -> Tensor:
    """(images, images): whether two are copies."""
    parts, rank = features.split(_ROWS_AT_ONCE, dim=1), min(_NEIGHBOUR + 1, features.shape[1])
    usual = squared_distances(parts[0], features).kthvalue(rank).values.median()
    limit = share * usual + 1e-9 * features.square().sum(dim=-1).mean()
    return torch.cat([squared_distances(part, features)[0] <= limit for part in parts])


def _under_two_labels(
    evidence: Evidence, conflicts: Tensor, labels: list[int]
) -> Iterator[Finding]:
    g, files = evidence.geometry, [*evidence.support_files, *evidence.query_files]
    misfit = mean_where(g.distances[0], g.mates).tolist()
    spare, settled = (g.shots - 1).tolist(), set[int]()
    for first in rows_of(conflicts.any(dim=1)):
        second = rows_of(conflicts[first])[0]
        if {first, second} & settled or len(settled) == _MOST_CONFLICTS:
            continue
        # Drop a query sooner than a support image, and of two of those the one that fits worse.
        loose = [row for row in (first, second) if row >= len(misfit) or spare[labels[row]]]
        worse = max(loose, key=lambda r: misfit[r] if r < len(misfit) else torch.inf, default=None)
        settled.add(second if worse is None else worse)
        if worse is not None and worse < len(misfit):
            spare[labels[worse]] -= 1
        classes = [evidence.classes[labels[row]] for row in (first, second)]
        message = (
            f"{files[first]} and {files[second]} are the same image or nearly, but one is "
            f"labelled '{classes[0]}' and the other '{classes[1]}'. Keep the one that is right."
        )
        fix = None if worse is None else Fix(drop=[files[worse]])
        yield Finding("duplicate", message, classes, [files[first], files[second]], fix)


def _in_both(evidence: Evidence, copies: Tensor) -> Iterator[Finding]:
    """From (Q, S)."""
    pairs = sorted(
        (evidence.query_files[row], rows_of(copies[row])[0]) for row in rows_of(copies.any(dim=1))
    )
    if not pairs:
        return
    queries = [file for file, _ in pairs]
    originals = list(dict.fromkeys(evidence.support_files[row] for _, row in pairs))
    message = (
        f"{in_words(queries)} {'is' if len(queries) == 1 else 'are'} also in the support, the "
        f"same or nearly, as {in_words(originals)}. That makes the score better than it would be "
        "on new images."
    )
    classes = sorted({evidence.classes[int(evidence.given[row])] for _, row in pairs})
    yield Finding("duplicate", message, classes, [*queries, *originals], Fix(drop=queries))
