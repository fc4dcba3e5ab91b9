"""Support images that seem to belong to another class."""

from collections.abc import Iterator

import torch

from hardshot_models.findings.evidence import Evidence
from hardshot_models.findings.finding import Finding, Fix

_MOST = 10
_CLEAR_SCORE = 0.4  # The probe scores a typical member of a class near 1, and any other near 0.
_FITTING_SCORE = 0.25
_EASY_FORECAST = 0.85


def mislabelled_support(evidence: Evidence) -> Iterator[Finding]:
    g, count = evidence.geometry, len(evidence.given)
    # Copies under two labels each make the other look wrong. They have a finding of their own.
    copied = evidence.conflicts[:count, :count].any(dim=1)
    scores = evidence.assessment.label_issue_scores.masked_fill(copied, -torch.inf)
    elsewhere = g.probe.held_out[0].masked_fill(g.own, -torch.inf).max(dim=-1)
    if evidence.support_forecast >= _EASY_FORECAST:
        # Where classes lie far apart, a wrong label fits not at all. The rest are merely unusual.
        scores = scores.masked_fill(g.probe.held_out[0][g.own] > _FITTING_SCORE, -torch.inf)
    spare = (g.shots - 1).tolist()  # No class may lose its last image.
    suspects = scores.argsort(descending=True, stable=True)[:_MOST]
    for row in suspects[scores[suspects] > 0].tolist():
        way = int(evidence.given[row])
        if spare[way] == 0:
            continue
        spare[way] -= 1
        file, label = evidence.support_files[row], evidence.classes[way]
        if elsewhere.values[row] >= _CLEAR_SCORE:
            other = evidence.classes[int(elsewhere.indices[row])]
            message = f"{file} is labelled '{label}' but looks like '{other}'. Check its label."
            classes, fix = [label, other], Fix(labels={file: other})
        else:
            message = (
                f"{file} is labelled '{label}' but looks unlike the rest of that class. "
                "Check its label, and drop it if it is wrong or spoilt."
            )
            classes, fix = [label], Fix(drop=[file])
        yield Finding("mislabelled_support", message, classes, [file], fix)
