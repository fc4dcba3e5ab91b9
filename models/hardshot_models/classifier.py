"""A classifier that is fitted to a support set once, and then answers any number of queries."""

import functools
from collections.abc import Callable, Sequence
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
from hardshot_models.calibration.cascade import FittedCascade
from hardshot_models.calibration.held_out import HeldOut
from hardshot_models.fitted_stage import FittedStage
from hardshot_models.images import ImageSource
from hardshot_models.inputs import Input, frame_of, is_one_image, labelled_queries
from hardshot_models.saved_classifier import read_saved, write_classifier
from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.learning_curve import Point
from hardshot_models.spec.results import Prediction
from hardshot_models.task import Example, fingerprints

_NEAREST = 3
_TIE_BREAK = 1e-9


class FittedClassifier(FittedStage):
    """A model that is fitted to one support set. Make one with `Predictor.fit`, or with `load`.

    It never changes, so threads may share it. A query's prediction depends on no other query, and
    on no file's name or order.

    Attributes:
        classes: In the order of the support that was given.
        stage: The one that is fitted. `FittedStage` describes the others, and the constructor.

    Example:
        >>> from hardshot_models import FittedClassifier, Predictor
        >>> support = {"cat": ["cat1.jpg", "cat2.jpg"], "dog": ["dog1.jpg"]}
        >>> Predictor.load("conv4-r2d2").fit(support).save("pets.safetensors")
        >>> classifier = FittedClassifier.load("pets.safetensors")
        >>> list(classifier.predict("new.jpg").probabilities)
        ['cat', 'dog']
    """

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
        before_each_fold: Callable[[], None] = lambda: None,
    ) -> Performance:
        """How it does on fresh images, from all that is known.

        An image that it has learned, or a near copy of one, is judged in cross-validation. Images
        are told apart by their `file`, so one may be in several of the arguments.

        Args:
            unlabelled: Typical images, such as a camera's latest. Any labels are ignored.
            scored: Labelled images that were chosen at random, or are a test set.
            reviewed: Labelled images that were chosen for being doubtful, but not for being wrong.
            before_each_fold: Called during the cross-validation, which it may end by raising.
        """
        make_room(self.task)
        self.held_out.calibrate(before_each_fold)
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
        chose_to_go_on = self.stage.second and self.task.effort == "auto"
        if chose_to_go_on and self._standard_suffices(lambda: queries):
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


def _is_static(image: Example) -> bool:
    return bool(image.features.measurements and image.features.measurements.static)
