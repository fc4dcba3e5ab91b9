"""The class that gains most from more support images."""

from collections.abc import Iterator

from hardshot_models.findings.evidence import Evidence
from hardshot_models.findings.finding import Finding, Fix, in_words

_GOOD_ENOUGH = 0.97
_SUGGESTED = 3
_FALSE_POSITIVE_WEIGHT = 0.5
_DISTANCE_OFFSET = 0.1
_SHOTS_ABOVE_THE_LARGEST = 2
_QUERIES_A_MOVED_ONE = 3


def more_shots(evidence: Evidence) -> Iterator[Finding]:
    mistakes = evidence.labelled & (evidence.truth != evidence.predicted)
    if evidence.assessment.forecast.accuracy >= _GOOD_ENOUGH and not mistakes.any():
        return
    way, shots = _neediest_class(evidence), evidence.geometry.shots
    name = evidence.classes[way]
    message = f"'{name}' would gain most from more support images; it has {shots[way]:.0f}."
    if shots[way] == shots.max():
        message += " Add some to the other classes too, because the model favours a larger class."

    if moved := _worth_moving(evidence):
        message += (
            " Labelled queries, of any class, only teach the model once they are in the support: "
            f"{in_words(moved)}."
        )
        yield Finding("more_shots", message, [name], moved, Fix(move_to_support=moved))
        return
    doubtful = evidence.assessment.label_sets[:, way] & ~evidence.labelled
    if files := evidence.mistakes_first(doubtful)[:_SUGGESTED]:
        message += f" Start by labelling what may belong to it: {in_words(files)}."
    yield Finding("more_shots", message, [name], files)


def _neediest_class(evidence: Evidence) -> int:
    """The one that loses most images to others, for the few that it has. Winning wrongly counts
    against it, because a larger class wins still more."""
    # Not the model's own probabilities, which cannot know what it misses.
    g, confusion = (
        evidence.geometry,
        evidence.confusion(evidence.labels_or(evidence.assessment.propagated)),
    )
    mistakes = confusion - confusion.diagonal().diag()
    lost = mistakes.sum(dim=1) - mistakes.sum(dim=0) * _FALSE_POSITIVE_WEIGHT
    # Where nothing was lost, the class that lies nearest to the others.
    nearness = 1 / (_DISTANCE_OFFSET + g.by_class(g.to_class.mT)[0]).mean(dim=1)
    return int(((lost + nearness / nearness.mean()) / (g.shots + 1)).argmax())


def _worth_moving(evidence: Evidence) -> list[str]:
    """A few labelled queries are corrections, and all worth learning from. Many are a test set,
    which gives up to a third of each class, to even the classes out a little above the largest."""
    if not evidence.mostly_labelled:
        return evidence.mistakes_first(evidence.labelled)
    shots, moved = evidence.geometry.shots.long().tolist(), []
    for way, count in enumerate(shots):
        labelled = evidence.labelled_as(way)
        moved += labelled[
            : min(
                max(shots) + _SHOTS_ABOVE_THE_LARGEST - count, len(labelled) // _QUERIES_A_MOVED_ONE
            )
        ]
    return moved
