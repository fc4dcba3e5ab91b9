"""A task's causes and remedies. A remedy's gain comes from trying it on the newest episodes."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, get_args

from hardshot_models.analysis.findings.evidence import GOOD
from hardshot_models.analysis.findings.wording import in_words
from hardshot_models.analysis.tasks import earlier_labels
from hardshot_models.analysis.tasks.doubts import contradictory_copies, find_suspects
from hardshot_models.analysis.tasks.drift import find_drift
from hardshot_models.analysis.tasks.replay import (
    Fit,
    Marks,
    PastEpisode,
    compare,
    held_out_marks,
    predicted,
    replay,
)
from hardshot_models.spec.diagnosis import Cause, Confused, Diagnosis, Doubt, Remedy, RemedyKind
from hardshot_models.task import Example, Task

if TYPE_CHECKING:
    from hardshot_models.classifier import FittedClassifier

REPLAYED = 5
"""The newest episodes with labelled queries, on which remedies are tried."""
_SHOWN = 6
_FEWEST_TESTED = 10
_FEWEST_SWAPPED = 4
_CONFUSED = 0.15
_OVERLAPPING = 0.35
"""Shares of two classes' images that are taken for the other."""
_COSTLY = 0.04
_RETRAINING_SHARE = 0.6  # Of a larger support's gain, as benchmarks/site_retraining.py measures.
_FEWEST_TO_RETRAIN = 10


@dataclass(frozen=True)
class History:
    """All that is known of a task.

    Attributes:
        labelled: Its distinct images that have one label, newest first.
        episodes: Its newest, oldest first.
        conflicts: The images that have been given several labels, with those.
        settled: The files whose labels their owner has confirmed.
    """

    labelled: Sequence[Example]
    episodes: Sequence[PastEpisode] = ()
    conflicts: Sequence[tuple[Example, Sequence[str]]] = ()
    settled: Collection[str] = field(default_factory=frozenset)

    @property
    def replayed(self) -> list[PastEpisode]:
        tested = [e for e in self.episodes if any(query.label for query in e.queries)][-REPLAYED:]
        if tested or not self.episodes:
            return tested or [PastEpisode.halves(self.labelled)]
        # Without labelled queries, the other episodes' support images test each one's.
        return [
            replace(e, queries=[i for i in self.labelled if i.label in classes])
            for e in self.episodes[-REPLAYED:]
            for classes in [{image.label for image in e.support}]
        ]


class _Ranked(NamedTuple):
    """A fault in the data that costs much comes first, since more examples would only hide it."""

    is_fault: bool
    cost: float
    cause: Cause


def diagnose(fit: Fit, history: History) -> Diagnosis:
    if len({image.label for image in history.labelled}) < 2:
        doubts = [
            Doubt(image=i.file, kind="label_conflicts", labels=list(names), suggestion=names[0])
            for i, names in history.conflicts
        ]
        causes = [_conflicts(doubts, None)] if doubts else []
        return Diagnosis(labelled=len(history.labelled), doubts=doubts, causes=causes)
    case = _Case(fit, history)
    ranked = [*case.label_causes(), *case.drift(), *case.overlap(), *case.few_examples()]
    causes = [each.cause for each in sorted(ranked, key=lambda each: each[:2], reverse=True)]
    remedies = {c.remedy.kind: c.remedy for c in causes if c.remedy} | case.larger_support
    return Diagnosis(
        labelled=len(history.labelled),
        causes=causes,
        remedies=[remedies[kind] for kind in get_args(RemedyKind) if kind in remedies],
        doubts=case.doubts,
        confusion=[
            Confused(label=label, predicted=taken, images=len(files))
            for (label, taken), files in sorted(case.confusion.items())
        ],
    )


def _conflicts(doubts: Sequence[Doubt], remedy: Remedy | None) -> Cause:
    return Cause(
        kind="label_conflicts",
        message=f"{_images_have(len(doubts))} been given two labels, in the same file or in a "
        "near copy.",
        classes=sorted({label for doubt in doubts for label in doubt.labels}),
        images=[doubt.image for doubt in doubts[:_SHOWN]],
        remedy=remedy,
    )


def _images_have(count: int) -> str:
    return "1 image has" if count == 1 else f"{count:,} images have"


class _Case:
    def __init__(self, fit: Fit, history: History) -> None:
        self._fit, self._history, self._episodes = fit, history, history.replayed
        self._now = replay(fit, self._episodes)

    @cached_property
    def _whole(self) -> "FittedClassifier":
        return self._fit(Task(self._history.labelled))

    @cached_property
    def doubts(self) -> list[Doubt]:
        history, task = self._history, self._whole.task
        copies = contradictory_copies(history.labelled)
        torn = [*history.conflicts, *((i, copies[i.file]) for i in task.given if i.file in copies)]
        guesses = predicted(self._whole, [image for image, _ in torn])
        doubts = [
            Doubt(image=i.file, kind="label_conflicts", labels=list(labels), suggestion=guess)
            for (i, labels), guess in zip(torn, guesses, strict=True)
        ]
        doubts += [
            Doubt(
                image=file,
                kind="mislabelled_support",
                labels=[str(each.image.label)],
                suggestion=each.suggestion,
            )
            for each in find_suspects(self._fit, self._whole)
            for file in task.copies[each.image.file]
            if file not in copies
        ]
        return [doubt for doubt in doubts if doubt.image not in history.settled]

    @cached_property
    def confusion(self) -> Mapping[tuple[str, str], list[str]]:
        """The files of each label and cross-validated prediction."""
        task, held_out = self._whole.task, self._whole.held_out
        cells: dict[tuple[str, str], list[str]] = {}
        for row, way in zip(held_out.rows, held_out.predicted.tolist(), strict=True):
            image = task.support[row]
            cells.setdefault((str(image.label), task.ways[way]), []).append(image.file)
        return cells

    def _gain(self, after: Marks, before: Marks | None = None) -> float:
        change = compare(self._now if before is None else before, after)
        return change.gain if change and change.images >= _FEWEST_TESTED else 0

    def label_causes(self) -> Iterator[_Ranked]:
        if not self.doubts:
            return
        mended = {doubt.image: doubt.suggestion for doubt in self.doubts}
        before, after = (
            replay(self._fit, (e.relabelled(mended, support=both) for e in self._episodes))
            for both in (False, True)
        )
        message = "Go through the doubtful labels, and settle each once for the task."
        # Wrong labels on queries lower the measured accuracy too, though no answer is the worse.
        if (hidden := self._gain(before)) >= earlier_labels.LEAST_GAIN:
            message += (
                " Some are on queries, where they may make right answers count as wrong. Without "
                f"those, its episodes would measure up to {round(100 * hidden)} points more."
            )
        remedy = Remedy(kind="mend_labels", message=message, gain=max(0, self._gain(after, before)))
        count = len(self._history.labelled) + len(self._history.conflicts)
        cost = max(self._gain(after), len(self.doubts) / count)
        torn = [doubt for doubt in self.doubts if doubt.kind == "label_conflicts"]
        wrong = [doubt for doubt in self.doubts if doubt.kind != "label_conflicts"]
        if torn:  # They are proof, where the others are suspicion, so they count double.
            share = min(1, 2 * len(torn) / len(self.doubts))
            yield _Ranked(cost >= _COSTLY, share * cost, _conflicts(torn, remedy))
        if wrong:
            cause = Cause(
                kind="mislabelled_support",
                message=f"{_images_have(len(wrong))} a label that the rest of the {count:,} "
                "contradict.",
                classes=sorted({doubt.labels[0] for doubt in wrong}),
                images=[doubt.image for doubt in wrong[:_SHOWN]],
                remedy=remedy,
            )
            yield _Ranked(cost >= _COSTLY, len(wrong) / len(self.doubts) * cost, cause)

    def drift(self) -> Iterator[_Ranked]:
        drift = find_drift(self._whole, self._history.episodes)
        if drift is None:
            return
        costly = drift.fall >= earlier_labels.LEAST_GAIN
        if not (costly or drift.words):  # A user could neither see it nor feel it.
            return
        newest = "episode" if drift.episodes == 1 else f"{drift.episodes} episodes"
        how = f"are {in_words(drift.words)} than" if drift.words else "look unlike"
        advice = "The support needs images that were taken as they are."
        cause = Cause(
            kind="support_query_mismatch",
            message=f"The queries of the newest {newest} {how} the earlier ones. "
            + (advice if costly else "So far its accuracy has not fallen with that."),
            images=[i.file for each in (drift.later, drift.earlier) for i in each[: _SHOWN // 2]],
            remedy=self.larger_support.get("earlier_labels") if costly else None,
        )
        yield _Ranked(costly, max(0, drift.fall), cause)

    def overlap(self) -> Iterator[_Ranked]:
        doubtful, sizes = {doubt.image for doubt in self.doubts}, Counter[str]()
        swapped: dict[tuple[str, ...], list[str]] = {}
        for (label, taken), files in self.confusion.items():
            sizes[label] += len(files)
            if label != taken:
                pair = tuple(sorted((label, taken)))
                swapped.setdefault(pair, []).extend(f for f in files if f not in doubtful)
        shares = {
            pair: len(files) / sum(sizes[name] for name in pair)
            for pair, files in sorted(swapped.items())
            if len(files) >= _FEWEST_SWAPPED
        }
        if max(shares.values(), default=0) < _CONFUSED:
            return
        first, second = pair = max(shares, key=shares.__getitem__)
        merged = replay(self._fit, (each.renamed({second: first}) for each in self._episodes))
        remedy = Remedy(
            kind="merge_classes",
            message=f"Merge '{first}' and '{second}', if you need not tell them apart.",
            gain=self._gain(merged),
            classes=list(pair),
        )
        cause = Cause(
            kind="confusable_classes",
            message=f"'{first}' and '{second}' overlap. Even with all of the task's labels, "
            f"{len(swapped[pair])} of their {sizes[first] + sizes[second]} images are taken for "
            "the other.",
            classes=list(pair),
            images=swapped[pair][:_SHOWN],
            remedy=remedy if len(self._whole.classes) > 2 and remedy.gain > 0 else None,
        )
        yield _Ranked(shares[pair] >= _OVERLAPPING, len(swapped[pair]) / sizes.total(), cause)

    @cached_property
    def larger_support(self) -> dict[RemedyKind, Remedy]:
        """The remedies that learn from more of the task's labels, where they gain enough."""
        if not self._history.episodes:
            return {}
        doubtful = {doubt.image for doubt in self.doubts}
        sound = [image for image in self._history.labelled if image.file not in doubtful]
        # The newest episodes' fixes, but each with what it would be offered today.
        enlarged = [
            replace(e, support=[*e.support, *earlier_labels.choose(e.support, e.queries, sound)])
            for e in self._episodes
        ]
        whole = self._gain(held_out_marks(self._whole))
        has_queries = any(q.label for e in self._history.episodes for q in e.queries)
        fixed = self._gain(replay(self._fit, enlarged)) if has_queries else whole
        enough = sorted(self._whole.task.shots)[-2] >= _FEWEST_TO_RETRAIN
        remedies = [
            Remedy(
                kind="earlier_labels",
                message="Add the task's earlier labels to an episode's support.",
                gain=fixed,
            ),
            Remedy(
                kind="classifier",
                message="It learns all of the task's labels, and then answers one image at a time.",
                gain=whole,
            ),
            Remedy(
                kind="retrain",
                message="An admin can retrain on the task with AT or ACT, if its owner allows "
                "that. It helps episodes that keep bringing few examples. Its gain is a guess.",
                gain=_RETRAINING_SHARE * whole * enough,
            ),
        ]
        return {each.kind: each for each in remedies if each.gain >= earlier_labels.LEAST_GAIN}

    def few_examples(self) -> Iterator[_Ranked]:
        if self._now and fmean(self._now.values()) >= GOOD:
            return
        cheapest = next(iter(self.larger_support.values()), None)
        newest = self._history.episodes[-REPLAYED:]
        supports = [each.support for each in newest if each.support] or [self._history.labelled]
        shots = round(fmean(len(each) / len({i.label for i in each}) for each in supports))
        message = f"Its support has about {shots} example{'s' * (shots > 1)} a class."
        if cheapest:
            message += f" The task has {len(self._history.labelled):,} labelled images to draw on."
        elif shots < earlier_labels.SHOTS:
            message += " Label more images."
        else:
            return
        cause = Cause(kind="more_shots", message=message, images=[], remedy=cheapest)
        yield _Ranked(False, cheapest.gain if cheapest else 0, cause)
