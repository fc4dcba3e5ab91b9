"""Findings: why an episode is hard, and what would make it easier."""

from collections.abc import Callable, Iterable, Mapping

from hardshot_models.analysis.findings.class_names import descriptive_names
from hardshot_models.analysis.findings.confusable import confusable_classes
from hardshot_models.analysis.findings.duplicates import duplicates
from hardshot_models.analysis.findings.evidence import Evidence
from hardshot_models.analysis.findings.long_frames import long_frames
from hardshot_models.analysis.findings.mislabelled import mislabelled_support
from hardshot_models.analysis.findings.mismatch import support_query_mismatch
from hardshot_models.analysis.findings.more_shots import more_shots
from hardshot_models.analysis.findings.near_copies import near_copies
from hardshot_models.analysis.findings.rarely_predicted import rarely_predicted
from hardshot_models.analysis.findings.shortcuts import shortcut
from hardshot_models.analysis.findings.small_subject import small_subject
from hardshot_models.analysis.findings.unfamiliar import unlike_benchmark
from hardshot_models.spec.results import Finding, Fix

# Most important first: faults in the data, then what makes the task hard, then advice and caveats.
FINDERS: list[Callable[[Evidence], Iterable[Finding]]] = [
    small_subject,
    mislabelled_support,
    duplicates,
    near_copies,
    long_frames,
    shortcut,
    support_query_mismatch,
    rarely_predicted,
    confusable_classes,
    descriptive_names,
    more_shots,
    unlike_benchmark,
]
_SAY_WHICH_IMAGES_TO_ADD = ("support_query_mismatch", "rarely_predicted", "confusable_classes")
_SYMPTOMS_OF_A_SPECK = ("confusable_classes", "descriptive_names", "more_shots")


def find_all(evidence: Evidence) -> list[Finding]:
    findings = [finding for finder in FINDERS for finding in finder(evidence)]
    precise = [finding for finding in findings if finding.kind in _SAY_WHICH_IMAGES_TO_ADD]
    kept = [finding for finding in findings if not _repeats(finding, precise, evidence)]
    if any(finding.kind == "small_subject" for finding in kept):
        kept = [finding for finding in kept if finding.kind not in _SYMPTOMS_OF_A_SPECK]
    for fix in filter(None, (finding.fix for finding in kept)):
        _extend_to_copies(fix, evidence.support_copies)
    return kept


def _extend_to_copies(fix: Fix, copies: Mapping[str, list[str]]) -> None:
    """Drop or relabel a support image together with the near copies that it stands for."""
    fix.drop = [each for file in fix.drop for each in copies.get(file, [file])]
    fix.labels = {each: to for file, to in fix.labels.items() for each in copies.get(file, [file])}


def _repeats(finding: Finding, precise: list[Finding], evidence: Evidence) -> bool:
    """Whether general advice to add images only repeats another finding. A finding of confused
    classes does not count, since it does not say which class is short of images."""
    if finding.kind != "more_shots":
        return False
    if any(evidence.short_of_images[evidence.classes.index(name)] for name in finding.classes):
        precise = [each for each in precise if each.kind != "confusable_classes"]
    return any(each.fix or not finding.fix for each in precise)
