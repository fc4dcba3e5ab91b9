"""A classifier that is fitted to a support set once, and then answers any number of queries."""

import functools
import hashlib
import json
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast, overload

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.analysis.heat_maps.explanation import Explanation, explain_frame
from hardshot_models.analysis.learning_curve import points_behind
from hardshot_models.analysis.outcome import Outcome, make_room, solve
from hardshot_models.analysis.performance import Performance
from hardshot_models.calibration import quick
from hardshot_models.calibration.assessor import Assessment, Calibrated
from hardshot_models.calibration.blank import BlankDetector
from hardshot_models.calibration.cascade import FittedCascade, fit_head, restore_head
from hardshot_models.calibration.held_out import HeldOut
from hardshot_models.calibration.meta_features import QUERIES_AT_ONCE, FittedHead
from hardshot_models.calibration.serving import stops_at
from hardshot_models.encoders.features import Features
from hardshot_models.heads.base import State, nested, part_of
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.heads.fusion import Cascade
from hardshot_models.images import ImageSource
from hardshot_models.inputs import Input, frame_of, is_one_image, labelled_queries
from hardshot_models.model import Model
from hardshot_models.saved_classifier import read_saved, write_classifier
from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.learning_curve import Point
from hardshot_models.spec.results import Prediction
from hardshot_models.stage import SecondEncoder, Stage
from hardshot_models.task import Example, Task, fingerprints

_NEAREST = 3
_TIE_BREAK = 1e-9
_STATE_FORMAT = 3
"""Raise it when a change alters what fitting computes, so that stored states are not used."""
_GROUPINGS = f"groupings-{_STATE_FORMAT}"


class FittedClassifier:
    """A model that is fitted to one support set. Make one with `Predictor.fit`, or with `load`.

    It never changes, so threads may share it. A query's prediction depends on no other query, and
    on no file's name or order.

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

    Example:
        >>> from hardshot_models import FittedClassifier, Predictor
        >>> support = {"cat": ["cat1.jpg", "cat2.jpg"], "dog": ["dog1.jpg"]}
        >>> Predictor.load("conv4-r2d2").fit(support).save("pets.safetensors")
        >>> classifier = FittedClassifier.load("pets.safetensors")
        >>> list(classifier.predict("new.jpg").probabilities)
        ['cat', 'dog']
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
        if state and self._start_from(state):
            return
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
        support, self.assessor = task.averaged, stage.assessor_for(task.support)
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

        def suffices() -> bool:
            promising = self.assessor.promising(first.features)
            return bool(promising) and (self._is_easy or self._is_sure_of(queries()))

        if len(self.model.stages) == 1 or stops_at("standard", task.effort, suffices):
            return
        if second := self._go_on():
            self.names = second.names(task.ways)[None].double()
            make_room(self)
            cascade, both = cast(Cascade, self.stage.head), self.embeddings[None]
            self._take(FittedCascade.after(first, cascade, both, self.names, self._stage_cache))

    def _take(self, head: FittedHead) -> None:
        """Answer with this head, and if it is a cascade, with the assessors of both its stages."""
        self.head = head
        if isinstance(head, FittedCascade):
            later = self.stage.assessor_for(self.task.support)
            self.assessor = later.after(self.assessor, head.features)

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
        """Whether the support shows the fitted stage to be good enough."""
        return bool(self.assessor.good_enough(self.head.features).item())

    @functools.cached_property
    @torch.inference_mode(False)
    def standard(self) -> "FittedClassifier | None":
        """What answers the queries that `quick` doubts. It is made on first use, so that an episode
        without doubts never embeds its support at full size. None if no query goes on to it."""
        task = self._given
        if self.stage.name != "quick" or task.effort != "auto":
            return None
        if not all(found := self.model.embedded_for(self.model.stages[0], task.given)):
            return None
        fixed = Task(filter(None, found), task.sample_range, "standard", task.groupings)
        return FittedClassifier(self.model, fixed, self._state_of_standard, cache=self._cache)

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
        self.embeddings = self._cache.part(stage.name, vectors).embeddings(both)
        self._stage_cache.share_embeddings(self.embeddings[:, : self.encoder.dimension])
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

    @overload
    def predict(self, images: Input) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Sequence[Input]) -> list[Prediction]: ...

    def predict(self, images: Input | Sequence[Input]) -> Prediction | list[Prediction]:
        """Classify one image, or each of a list.

        Args:
            images: An image is a path, a file's bytes, an open binary file, a PIL image, or a
                `uint8` array (height, width, channels).

        Returns:
            A prediction for one image, and a list of them for a list.

        Raises:
            ModelsError: An image cannot be read.
        """
        one = is_one_image(images)
        given = cast(Sequence[Input], [images] if one else images)
        named = ((image, f"query/{n}", None) for n, image in enumerate(given))
        queries = self.model.examples(named, self.task.sample_range, self.encoder)
        with torch.inference_mode():  # One image takes hundreds of tiny operations.
            predictions = self.predictions(queries, self.calibrated(queries))
        return predictions[0] if one else predictions

    def embedded(self, images: Sequence[Example]) -> list[Example]:
        """These images with the features of its `encoder`, which most have already."""
        found = self.model.embedded_for(self.stage, images)
        if gone := [image.file for image, each in zip(images, found, strict=True) if not each]:
            raise DataError(
                f"{gone[0]} was embedded for another stage than this classifier's, which is "
                f"'{self.encoder.stage}'. Give the image itself, or fit with another effort."
            )
        return list(filter(None, found))

    def adapt(self, queries: Sequence[Example], *, all_go_on: bool = False) -> Tensor:
        """(queries, dimension): what the head sees of them. Only those in doubt are given to a
        second encoder, and the others have zeros for its part."""
        first, second = self.stage.adapt(queries), self.stage.second
        if not (second and isinstance(self.head, FittedCascade)):
            return first
        rows = (self.head.doubts(first[None])[0] | all_go_on).nonzero().flatten().tolist()
        found = zip(rows, second.features([queries[row] for row in rows]), strict=True)
        at_hand = {row: features for row, features in found if features}
        both = functional.pad(first, (0, second.encoder.dimension))
        del first  # At the size limits it takes 150 MB.
        both[list(at_hand), self.encoder.dimension :] = second.adapt(list(at_hand.values()))
        return both

    def calibrated(self, queries: Sequence[Example]) -> Calibrated:
        """The predictions for embedded images, as tensors with the task's `ways` as columns."""
        seen = self._own_answers(self.embedded(queries))
        if self.stage.name != "quick" or self.task.effort != "auto":
            return seen
        rows = quick.doubts(seen.logits, seen.novelty).nonzero().flatten().tolist()
        if not rows or (standard := self.standard) is None:
            return seen
        found = self.model.embedded_for(standard.stage, [queries[row] for row in rows])
        if not (at_hand := {row: each for row, each in zip(rows, found, strict=True) if each}):
            return seen
        ways = [standard.task.ways.index(name) for name in self.task.ways]
        return quick.overruled(seen, list(at_hand), standard.calibrated([*at_hand.values()]), ways)

    def _own_answers(self, queries: Sequence[Example]) -> Calibrated:
        detector, seen = self.blank_detector, fingerprints(queries)
        blank = detector(seen) if detector and seen.numel() else None
        if blank is not None and not self.knows_static:
            blank |= torch.tensor([_is_static(query) for query in queries])
        return self.assessor.predict(self.head, self.adapt(queries), blank)

    def assessment(self, queries: Sequence[Example]) -> Assessment:
        """The same, with a forecast of their accuracy. Without any, it is for fresh images."""
        queries = self.embedded(queries)
        return self.assessor.assess(self.calibrated(queries), self.task.copy_groups(queries))

    def estimate(
        self,
        unlabelled: Sequence[Example] = (),
        scored: Sequence[Example] = (),
        reviewed: Sequence[Example] = (),
    ) -> Performance:
        """How it does on fresh images, from all that is known.

        An image that it has learned, or a near copy of one, is judged in cross-validation. Images
        are told apart by their `file`, so one may be in several of the arguments.

        Args:
            unlabelled: Typical images, such as a camera's latest. Any labels are ignored.
            scored: Labelled images that were chosen at random, or are a test set.
            reviewed: Labelled images that were chosen for being doubtful, but not for being wrong.
        """
        make_room(self)
        return Performance.of(self, *map(self.embedded, (unlabelled, scored, reviewed)))

    @functools.cached_property
    def held_out(self) -> HeldOut:
        """The support's cross-validation, for findings, acceptance, alerts and trials alike. On
        `quick` it is of that stage alone, so it errs towards caution."""
        return HeldOut(self.task, self.stage.head, self.assessor, self.embeddings, self.names)

    @functools.cached_property
    def with_fewer_labels(self) -> list[Point]:
        """The measured part of its learning curve."""
        return list(points_behind(self))

    @functools.cached_property
    def blank_detector(self) -> BlankDetector | None:
        """None for a support of bare embeddings."""
        seen = fingerprints(self.task.support)
        return BlankDetector.of(seen) if seen.numel() else None

    @functools.cached_property
    def knows_static(self) -> bool:
        """Whether a support image is pure noise. Otherwise such a query counts as blank."""
        return any(map(_is_static, self.task.support))

    def assess(
        self,
        query: Sequence[Input] = (),
        true_labels: Sequence[str | None] | None = None,
        benchmark: str | None = None,
    ) -> Outcome:
        """Classify queries, and say how hard the task is and why.

        Args:
            query: The images to classify. Without any, the forecast is for fresh ones.
            true_labels: Each query's class, or None. With half of them or more, hardness is
                measured instead of forecast.
            benchmark: Which of the model's benchmarks to rank the episode in.

        Returns:
            The outcome. It names a file by its path, or else as `support/<class>/<n>` or
            `query/<n>`.

        Raises:
            ModelsError: An image cannot be read, a true label is of no class, or the benchmark is
                unknown.
        """
        named = labelled_queries(query, true_labels)
        queries = self.model.examples(named, self.task.sample_range, self.encoder)
        if self.stage.second and self.task.effort == "auto" and self._is_sure_of(queries):
            as_an_episode = FittedClassifier(self.model, self._given, queries=lambda: queries)
            return solve(as_an_episode, queries, benchmark)
        return solve(self, queries, benchmark)

    def explain(
        self, image: ImageSource, label: str | None = None, against: str | None = None
    ) -> Explanation:
        """Show which regions of an image spoke for its class and against the runner-up.

        It takes up to a few seconds on one CPU core.

        Args:
            image: One image, as for `predict`.
            label: The class to explain. The default is the predicted one.
            against: The class to compare it with. The default is the likeliest other one.

        Returns:
            The heat map, and the prediction with its nearest support images.

        Raises:
            ModelsError: The image cannot be read, or the classes are not two of this classifier's.

        Example:
            >>> from hardshot_models import Predictor
            >>> support = {"cat": ["cat1.jpg", "cat2.jpg"], "dog": ["dog1.jpg"]}
            >>> explanation = Predictor.load("conv4-r2d2").fit(support).explain("new.jpg", "dog")
            >>> explanation.label, explanation.against
            ('dog', 'cat')
        """
        frame = frame_of(image, self.model.encoder, self.task.sample_range)
        return explain_frame(self, frame, label, against)

    def save(self, path: str | Path) -> None:
        """Write the support's embeddings and labels to a safetensors file, which has no images.

        Args:
            path: The file to write. One that exists is replaced whole, or not at all.

        Raises:
            ModelsError: The file cannot be written.
        """
        later = self.standard.task if self.standard else None
        write_classifier(Path(path), self.model, self.task, self.second_features, later)

    @classmethod
    def load(cls, path: str | Path, model: str | Path | None = None, device: str = "auto") -> Self:
        """Read a classifier that `save` wrote. It embeds queries in the precision of its support.

        Args:
            path: The file.
            model: Where its model is now, if that is a folder that has moved.
            device: `auto`, `cpu`, `cuda` or `mps`.

        Raises:
            ModelsError: The file is damaged or of a newer format, or the model is another one.
        """
        saved = read_saved(Path(path), "classifier", model, device)
        return cls(saved.model, saved.task)

    def predictions(self, queries: Sequence[Example], seen: Calibrated) -> list[Prediction]:
        """What `calibrated` says of these queries, by the names of classes and files."""
        count = len(self.task.support)
        later: StageName = "standard" if self.stage.name == "quick" else "thorough"
        # Copies are equally near, so their place in the order decides, and not rounding.
        distances = seen.output.distances[0] + _TIE_BREAK * torch.arange(count)
        rows = zip(
            queries,
            seen.logits.argsort(descending=True, stable=True).tolist(),
            seen.logits.softmax(dim=-1)[:, self.task.columns].tolist(),
            seen.label_sets.sum(dim=-1).tolist(),
            seen.unknown.tolist(),
            seen.novelty.tolist(),
            distances.topk(min(_NEAREST, count), largest=False).indices.tolist(),
            seen.went_on.tolist(),
            strict=True,
        )
        return [
            Prediction(
                file=query.file,
                true_label=query.label,
                label=self.task.ways[ranked[0]],
                probabilities=dict(zip(self.classes, probabilities, strict=True)),
                label_set=[self.task.ways[way] for way in ranked[:plausible]],
                unknown=unknown,
                novelty=novelty,
                nearest_support=[self.task.support[row].file for row in nearest],
                stage=later if went_on else self.encoder.stage,
            )
            for query, ranked, probabilities, plausible, unknown, novelty, nearest, went_on in rows
        ]


def stored_groupings(state: State) -> State:
    """A task's `groupings`, from a classifier's state. They spare the search for copies."""
    return part_of(state, _GROUPINGS)


def _hash(features: Iterable[Features], about: str = "") -> Tensor:
    digest = hashlib.sha256(about.encode())
    for each in features:
        digest.update(each.vector.tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def _is_static(image: Example) -> bool:
    return bool(image.features.measurements and image.features.measurements.static)
