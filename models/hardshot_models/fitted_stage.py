"""Choosing the stage that a task needs and fitting it, or restoring it from a stored state."""

import functools
import hashlib
import json
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor

from hardshot_models.analysis.outcome import make_room
from hardshot_models.calibration import quick
from hardshot_models.calibration.cascade import FittedCascade, fit_head, restore_head
from hardshot_models.calibration.meta_features import QUERIES_AT_ONCE, FittedHead
from hardshot_models.calibration.serving import stops_at
from hardshot_models.encoders.features import Features
from hardshot_models.heads.base import State, nested, part_of
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.fusion import Cascade
from hardshot_models.model import Model
from hardshot_models.spec.errors import DataError
from hardshot_models.stage import SecondEncoder, Stage
from hardshot_models.task import Example, Task

_STATE_FORMAT = 3
"""Raise it when a change alters what fitting computes, so that stored states are not used."""
_GROUPINGS = f"groupings-{_STATE_FORMAT}"


class FittedStage:
    """One of a model's stages, fitted to a task. `FittedClassifier` adds what answers queries.

    Args:
        model: The loaded model.
        task: The labelled images, embedded.
        state: What `state` gave for the same model and task, which then need no fitting. The
            state of any other is ignored.
        queries: Gives all that it will ever be asked, if that is known, as in an episode. A
            promising task then goes on to `thorough` only if one of them is in doubt.
        cache: The one that the same model's previous fit was given. This fit is then an update
            of that one, with the same result.

    Attributes:
        classes: In the order of the support that was given.
        task: The labelled images, with the features of `encoder`.
        stage: The one that is fitted. A task whose support shows it to be easy stays at `quick`
            or `standard`, and never needs a second encoder.
        encoder: The one that embeds every query.
        second_features: The second encoder's features of the support, if it is used.
        embeddings: What the head sees of the labelled images: (images, dimension).
        names: What it sees of the classes' names, if it uses them: (1, ways, width).
        head: The head, fitted to those.
        assessor: What calibrates its predictions and forecasts its accuracy.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        state: State | None = None,
        queries: Callable[[], Sequence[Example]] = tuple,
        cache: FitCache = NO_CACHE,
    ) -> None:
        model.check_effort(task.effort)
        self.model, self.classes, self._given, self._cache = model, task.classes, task, cache
        self.second_features, self._state_of_standard = list[Features](), State()
        self.names: Tensor | None = None
        if not (state and self._start_from(state)):
            self._choose_and_fit(queries)
        if not self.stage.second:  # An earlier version's may take hundreds of megabytes.
            cache.part("thorough").clear()

    def _choose_and_fit(self, queries: Callable[[], Sequence[Example]]) -> None:
        model, task = self.model, self._given
        shots = Counter(image.label for image in task.given).values()
        is_quick = model.quick and self._fits_quick(model.first_stage(task.effort, shots))
        if is_quick and stops_at("quick", task.effort, lambda: self.suits_quick):
            return
        if task.effort != "quick" and self._start(model.stages[0]):
            self._fit(queries)
        elif not is_quick:
            raise DataError(
                f"The effort '{task.effort}' needs the support's images themselves, not only "
                "their embeddings."
            )

    def _start(self, stage: Stage) -> bool:
        """Take up `quick` or `standard`, unless the support's images are not at hand for it."""
        task, found = self._given, self.model.embedded_for(stage, self._given.given)
        if not all(found):
            return False
        if not all(map(operator.is_, found, task.given)):
            task = Task(filter(None, found), task.sample_range, task.effort, task.groupings)
        self.task, self.stage, self.encoder = task, stage, stage.encoder
        self.assessor = self._first_assessor = stage.assessor_for(task.support)
        support = task.averaged
        self._stage_cache = self._cache.part(stage.name, [i.features.vector for i in support])
        self.embeddings = self._stage_cache.embeddings(
            lambda rows: stage.adapt([support[row] for row in rows])
        )
        return True

    def _start_from(self, state: State) -> bool:
        """Whether this is the task's own state, which then takes the place of fitting."""
        stage = self.model.quick if "quick" in state else self.model.stages[0]
        if (
            stage
            and "digest" in state
            and self._start(stage)
            and state["digest"].equal(self._digest())
        ):
            self._take(self._restore(state))
            self._state_of_standard = part_of(state, "standard")
            return True
        return False

    def _fits_quick(self, first: Stage) -> bool:
        """Fit `quick`, if it is the `first` to try or the support has come with its features."""
        if self._given.effort == "auto" and first.name != "quick":
            first = self.model.stage_of(self._given.given[0])
        if fits := first.name == "quick" and self._start(first):
            self.head = self._fit_head()
        return fits

    def _fit_head(self) -> FittedHead:
        embeddings, labels = self.embeddings[None], self.task.labels
        return FittedHead.of(self.stage.head, embeddings, labels, self._stage_cache)

    def _fit(self, queries: Callable[[], Sequence[Example]]) -> None:
        """Fit `standard`, and `thorough` if the task needs it."""
        task = self.task
        self.head = first = self._fit_head()
        suffices = functools.partial(self._standard_suffices, queries)
        if len(self.model.stages) == 1 or stops_at("standard", task.effort, suffices):
            return
        if second := self._go_on():
            self.names = second.names(task.ways)[None].double()
            make_room(task)
            cascade, both = cast(Cascade, self.stage.head), self.embeddings[None]
            self._take(FittedCascade.after(first, cascade, both, self.names, self._stage_cache))

    def _take(self, head: FittedHead) -> None:
        """Answer with this head, and if it is a cascade, with the assessors of both its stages."""
        self.head = head
        if isinstance(head, FittedCascade):
            later = self.stage.assessor_for(self.task.support)
            self.assessor = later.after(self._first_assessor, head.features)

    def _standard_suffices(self, queries: Callable[[], Sequence[Example]]) -> bool:
        """Whether the effort `auto` leaves the task at `standard`, if these are all its queries."""
        if self._is_easy:
            return True
        promising = bool(self._first_assessor.promising(self.head.features))
        return promising and self._is_sure_of(queries())

    def _is_sure_of(self, queries: Sequence[Example]) -> bool:
        """Whether there are queries, and none of them would go on from `standard`."""
        cascade = cast(Cascade, self.model.stages[-1].head)
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            some = self.stage.adapt(self.embedded(queries[start : start + QUERIES_AT_ONCE]))
            if cascade.doubts(self.head.adaptation(some[None])).any():
                return False
        return bool(queries)

    @property
    def suits_quick(self) -> bool:
        """For one that is fitted on `quick`, whether the effort `auto` leaves it there. Near copies
        count once, and a task that a site map knows would lose what retraining has gained."""
        is_shown = quick.worth_trying(self.task.shots) and self._is_easy
        return is_shown and not self.model.site_map_knows(self._given.given)

    @property
    def _is_easy(self) -> bool:
        """Whether the support shows the first of the fitted stages to be good enough."""
        return bool(self._first_assessor.good_enough(self.head.features))

    @functools.cached_property
    @torch.inference_mode(False)
    def standard(self) -> Self | None:
        """What answers the queries that `quick` doubts. It is made on first use, so that an episode
        without doubts never embeds its support at full size. None if no query goes on to it."""
        task = self._given
        if self.stage.name != "quick" or task.effort != "auto":
            return None
        if not all(found := self.model.embedded_for(self.model.stages[0], task.given)):
            return None
        fixed = Task(filter(None, found), task.sample_range, "standard", task.groupings)
        return type(self)(self.model, fixed, self._state_of_standard, cache=self._cache)

    def _restore(self, state: State) -> FittedHead:
        if "names" in state and self._go_on():
            self.names = state["names"]
        fitted_to = (self.stage.head, self.embeddings[None], self.task.labels)
        if state["second_digest"].equal(_hash(self.second_features)):
            return restore_head(*fitted_to, state)
        return fit_head(*fitted_to, self.names)

    def _go_on(self) -> SecondEncoder | None:
        """Move to the `thorough` stage, unless the support's images are no longer at hand."""
        stage, support = self.model.stages[-1], self.task.averaged
        second = cast(SecondEncoder, stage.second)
        found = second.features(support)
        if gone := [image.file for image, each in zip(support, found, strict=True) if not each]:
            if self.task.effort == "auto":
                return None
            raise DataError(f"The effort 'thorough' needs the image itself of {gone[0]}.")
        if self.task.effort == "thorough":
            stage = replace(stage, head=cast(Cascade, stage.head).never_sure())
        self.stage, self.second_features = stage, list(filter(None, found))

        def both(rows: list[int]) -> Tensor:
            later = second.adapt([self.second_features[row] for row in rows])
            return torch.cat([self.embeddings[rows], later], dim=1)

        vectors = [each.vector for each in self.second_features]
        first_cache, self._stage_cache = self._stage_cache, self._cache.part(stage.name, vectors)
        self.embeddings = self._stage_cache.embeddings(both)
        first_cache.share_embeddings(self.embeddings[:, : self.encoder.dimension])
        return second

    def state(self) -> State:
        """What fitting has found, as named tensors that safetensors can store. It leaves out the
        support's embeddings, so it serves only together with the task."""
        found = self.head.state() | ({} if self.names is None else {"names": self.names})
        if self.stage.name == "quick":
            later = self.standard.state() if self.standard else {}
            found |= {"quick": torch.tensor(True)} | nested(standard=later)
        found |= nested(**{_GROUPINGS: self.task.groupings})
        # Cloned, since safetensors refuses the tensors that two stages share.
        return {name: each.contiguous().clone() for name, each in found.items()} | {
            "digest": self._digest(),
            "second_digest": _hash(self.second_features),
        }

    def _digest(self) -> Tensor:
        """A hash of all that the first stage's state follows from."""
        task = self.task
        about = [_STATE_FORMAT, self.model.card.weights.sha256, task.effort, task.ways, task.shots]
        return _hash((image.features for image in task.averaged), json.dumps(about))

    def embedded(self, images: Sequence[Example]) -> list[Example]:
        """These images with the features of its `encoder`, which most have already."""
        found = self.model.embedded_for(self.stage, images)
        if gone := [image.file for image, each in zip(images, found, strict=True) if not each]:
            raise DataError(
                f"{gone[0]} was embedded for another stage than this classifier's, which is "
                f"'{self.encoder.stage}'. Give the image itself, or fit with another effort."
            )
        return list(filter(None, found))


def stored_groupings(state: State) -> State:
    """A task's `groupings`, from a classifier's state. They spare the search for copies."""
    return part_of(state, _GROUPINGS)


def _hash(features: Iterable[Features], about: str = "") -> Tensor:
    digest = hashlib.sha256(about.encode())
    for each in features:
        digest.update(each.vector.tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
