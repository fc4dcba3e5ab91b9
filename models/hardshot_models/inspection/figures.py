"""An inspector's result: its two error rates, and its findings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from hardshot_models.inspection.thresholds import MOST_GOOD, fewest_good
from hardshot_models.spec.inspection import ErrorRates, Inspection, Rate, RateSource
from hardshot_models.spec.results import Finding, Prediction, Result
from hardshot_models.task import Example

if TYPE_CHECKING:
    from hardshot_models.inspector import Inspector

_MOST_SUSPECTS = 10
_MANY_MISSED = 0.2
_EXAMPLES = 8


def tested(inspector: "Inspector", images: Sequence[Example]) -> list[Prediction]:
    """Predictions for labelled images, in which one that it has learned is held out. Near copies of
    a learned one are left out. Images are told apart by their `file`."""
    held_out = {each.file: each for each in inspector.held_out}
    learned = {file for name in held_out for file in inspector.copies[name]}
    fresh = inspector.predict([each for each in images if each.file not in learned])
    return fresh + [held_out[each.file] for each in images if each.file in held_out]


def typical_held_out(inspector: "Inspector") -> list[Prediction]:
    """The held-out predictions for the images that the review queue did not choose."""
    return [each for each in inspector.held_out if each.file not in inspector.reviewed]


def result_of(inspector: "Inspector", measured: Sequence[Prediction], enough: int = 1) -> Result:
    """Each rate is counted in the `measured` predictions, unless fewer than `enough` of them bear
    on it and more held-out images do."""

    def count(predictions: Sequence[Prediction], source: RateSource) -> ErrorRates:
        pairs = ((each.true_label, each.label) for each in predictions if each.true_label)
        return ErrorRates.counted(pairs, inspector.normal, source)

    def best(direct: Rate | None, held_out: Rate | None, reviewed: Rate | None) -> Rate | None:
        if direct and held_out and direct.images < min(enough, held_out.images):
            return held_out
        return direct or held_out or reviewed

    rates = (
        count(measured, "measured"),
        count(typical_held_out(inspector), "held_out"),
        count(inspector.held_out, "reviewed"),
    )
    missed, rejected = best(*(r.missed for r in rates)), best(*(r.rejected for r in rates))
    good_images = inspector.judge.good_images
    height, width = inspector.encoder.backbone.shape
    is_enough = good_images >= fewest_good(inspector.false_alarms)
    discounted = int(inspector.judge.discounted.sum())
    inspection = Inspection(
        missed=missed,
        rejected=rejected,
        normal=inspector.normal,
        false_alarms=inspector.false_alarms,
        good_images=good_images,
        discounted=discounted,
        promised=is_enough and not discounted,
        resolution=(width, height),
    )
    return Result(
        hardness=None,
        measured=None,
        forecast=None,
        inspection=inspection,
        first_stage=inspector.stage,
        findings=[
            *_suspects(inspector),
            *_too_few_good(inspector, inspection),
            *_missed_defects(inspection, [*measured, *inspector.held_out]),
        ],
        balanced_accuracy=1 - (missed.value + rejected.value) / 2 if missed and rejected else None,
    )


def _suspects(inspector: "Inspector") -> Iterator[Finding]:
    """Each with its exact copies. They have no fix, since only a person can tell a defect from an
    odd good part, and dropping those would raise the false alarms unseen."""
    judge, normal = inspector.judge, inspector.normal
    given, rows = inspector.task.given, judge.suspect.nonzero().flatten().tolist()
    peaks = judge.known.good.distances.amax(dim=1).tolist()
    rows.sort(key=lambda row: (bool(judge.discounted[row]), peaks[row]), reverse=True)
    for row in rows[:_MOST_SUSPECTS]:
        file, content = inspector.good[row].file, inspector.good[row].content
        copies = {each.file for each in given if (each.label, each.content) == (normal, content)}
        effect = "It may raise the threshold, and so hide other defects"
        if judge.discounted[row]:
            effect = "The threshold discounts it, so parts like it are flagged"
        yield Finding(
            kind="mislabelled_support",
            classes=[normal],
            files=[file, *sorted(copies - {file})],
            message=f"{file} is unlike the other images of '{normal}', and may be defective. "
            f"{effect}. If it is defective, drop it or label it with its kind of defect. If it "
            "is good, confirm it.",
        )


def _too_few_good(inspector: "Inspector", inspection: Inspection) -> Iterator[Finding]:
    count, needed = inspection.good_images, fewest_good(inspection.false_alarms)
    if count >= needed:
        return
    advice = f"That takes {needed:,}, so add {needed - count:,} more"
    if len(scenes := inspector.judge.known.scenes) > len(scenes.unique()):
        advice += ", of other parts. Some seem to show the same part, and count once"
    if inspector.judge.known.reviewed.any():
        advice += ". Those that the review queue chose do not count"
    if needed > MOST_GOOD:
        advice = f"It sets its threshold from {MOST_GOOD} at most, so allow more false alarms"
    yield Finding(
        kind="too_few_good",
        classes=[inspection.normal],
        files=[],
        message=f"With {count:,} distinct good image{'s' * (count > 1)} it cannot promise to flag "
        f"only {100 * inspection.false_alarms:g}% of good parts. {advice}.",
    )


def _missed_defects(inspection: Inspection, predictions: Sequence[Prediction]) -> Iterator[Finding]:
    if not inspection.missed or inspection.missed.value <= _MANY_MISSED:
        return
    normal = inspection.normal
    passed = [p for p in predictions if p.label == normal and p.true_label not in (None, normal)]
    yield Finding(
        kind="missed_defects",
        classes=sorted({str(each.true_label) for each in passed}),
        files=list(dict.fromkeys(each.file for each in passed))[:_EXAMPLES],
        message="Many defects pass as good. Add a few of each kind to the labelled images, set a "
        "region around what matters, or allow more false alarms.",
    )
