"""Classes that have many support images, but few that differ."""

from collections import Counter
from collections.abc import Iterator

from hardshot_models.analysis.findings.evidence import Evidence
from hardshot_models.analysis.findings.wording import quoted
from hardshot_models.spec.results import Finding

_IMAGES_A_DISTINCT_ONE = 1.5


def near_copies(evidence: Evidence) -> Iterator[Finding]:
    given, distinct = Counter[int](), Counter(ways := evidence.given.tolist())
    for way, file in zip(ways, evidence.support_files, strict=True):
        given[way] += len(evidence.support_copies[file])
    thin = [way for way in given if given[way] >= _IMAGES_A_DISTINCT_ONE * distinct[way]]
    if not thin:
        return
    classes = sorted(evidence.classes[way] for way in thin)
    message = (
        f"The {sum(given[way] for way in thin):,} support images of {quoted(classes)} count as "
        f"{sum(distinct[way] for way in thin):,}, because the frames of one scene, and mirrored "
        "or otherwise augmented copies of one photo, count once. Add images of other objects, or "
        "from other angles and places."
    )
    files = [file for file in evidence.support_of(thin) if len(evidence.support_copies[file]) > 1]
    yield Finding(kind="near_copies", message=message, classes=classes, files=files)
