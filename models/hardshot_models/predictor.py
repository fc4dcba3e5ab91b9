"""Serving one model version: from a user's episode to its outcome."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from hardshot_models.analysis.outcome import Outcome, solve
from hardshot_models.classifier import FittedClassifier
from hardshot_models.devices import choose_device
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.inputs import Input, guess_range, labelled_queries, listed
from hardshot_models.inspector import Inspector
from hardshot_models.model import Model
from hardshot_models.spec.card import open_model
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.errors import DataError
from hardshot_models.spec.setup import USUAL_FALSE_ALARMS, Setup
from hardshot_models.task import Example, Task


class Predictor(Model):
    """A model version that classifies a user's images, and says how hard the task is and why.

    It computes what the service does. Make one with `load`; the constructor is for models that
    lie elsewhere than in a folder.

    Args:
        card: The model's card.
        read: Gives the content of a file that the card names.
        device: Where to embed images.
        cache: Where to cache reference losses. The default is in memory.
        runtime: As for `load`.

    Example:
        >>> predictor = Predictor.load("conv4-r2d2")
        >>> support = {"cat": ["cat1.jpg", "cat2.jpg"], "dog": ["dog1.jpg"]}
        >>> outcome = predictor.predict(support, ["new.jpg"])
        >>> outcome.classes, outcome.probabilities.shape
        (['cat', 'dog'], (1, 2))

    References:
        Basu et al., 2021. On Hard Episodes in Meta-Learning (hardness as the queries' loss).
    """

    @classmethod
    def load(
        cls, name_or_folder: str | Path, device: str = "auto", runtime: str | None = None
    ) -> Self:
        """Load a model for prediction. A pretrained encoder is downloaded on first use.

        Args:
            name_or_folder: A shipped model's name, or a folder that `train` wrote.
            device: `auto`, `cpu`, `cuda` or `mps`.
            runtime: What runs the encoder: `auto`, `torch-float32`, `torch-float16`,
                `openvino-float32` or `openvino-int8`. The default is that of HARDSHOT_RUNTIME, or
                else `auto`.

        Raises:
            ModelsError: The model's files are missing or damaged, or the device is not there.
        """
        return cls(*open_model(name_or_folder), choose_device(device), runtime=runtime)

    def fit(
        self, support: Task | Mapping[str, Sequence[Input]], effort: Effort = "auto"
    ) -> FittedClassifier:
        """Fit a classifier to a few labelled images of each class.

        The predictor remembers recent embeddings, so fitting again with one more image embeds
        only that one.

        Args:
            support: The labelled images of two or more classes, by class. An image is a path, a
                file's bytes, an open binary file, a PIL image, or a `uint8` array (height, width,
                channels).
            effort: `quick`, `standard` or `thorough` gives every image that stage. Under `auto`,
                the support decides where a task starts, and only doubtful images go on.

        Raises:
            ModelsError: An image cannot be read, or a class has no images.
        """
        if isinstance(support, Task):
            return FittedClassifier(self, support)
        return FittedClassifier(self, self._task(support, effort, self.lasting_encoder(effort)))

    def inspect(
        self,
        support: Mapping[str, Sequence[Input]],
        normal: str | None = None,
        false_alarms: float = USUAL_FALSE_ALARMS,
        effort: Effort = "auto",
    ) -> Inspector:
        """Fit an inspector to images of good parts, and of any defects that are known.

        Args:
            support: As for `fit`, but one class is enough.
            normal: The class of good parts. With only one class, that is the default.
            false_alarms: The share of good parts that may be flagged.
            effort: A higher one looks at more patches. Under `auto`, the good images decide.

        Raises:
            ModelsError: An image cannot be read, the normal class is none of the classes, or the
                model's encoder gives no patches.
        """
        false_alarms = Setup.checked(false_alarms=false_alarms).false_alarms
        task = self._task(support, effort, self.encoder, full_size=True)
        if normal is None and len(task.classes) != 1:
            raise DataError(f"Name the normal class. Choose from: {', '.join(task.classes)}.")
        return Inspector(self, task, task.classes[0] if normal is None else normal, false_alarms)

    def _task(
        self,
        support: Mapping[str, Sequence[Input]],
        effort: Effort,
        encoder: Encoder | None = None,
        *,
        full_size: bool = False,
    ) -> Task:
        """Embedded by this encoder, or else for the first stage that it will try."""
        if not isinstance(support, Mapping):
            raise DataError("The support must be a mapping from each class to its images.")
        classes = {str(name): listed(each, f"The class {name}") for name, each in support.items()}
        if len(classes) < len(support):
            raise DataError(f"Two of these classes have one name: {', '.join(map(repr, support))}.")
        if empty := [name for name, images in classes.items() if not images]:
            raise DataError(f"These classes have no support images: {', '.join(empty)}.")
        sample_range = guess_range(image for images in classes.values() for image in images)
        named = (
            (image, f"support/{name}/{n}", name)
            for name, images in classes.items()
            for n, image in enumerate(images)
        )
        encoder = encoder or self.first_stage(effort, map(len, classes.values())).encoder
        examples = self.examples(named, sample_range, encoder, full_size=full_size)
        return Task(examples, sample_range, effort)

    def predict(
        self,
        support: Mapping[str, Sequence[Input]],
        query: Sequence[Input],
        true_labels: Sequence[str | None] | None = None,
        benchmark: str | None = None,
        effort: Effort = "auto",
    ) -> Outcome:
        """Classify queries, and say how hard the task is. It gives what `fit` and then
        `FittedClassifier.assess` do, but may spare a second encoder that no query needs.

        Args:
            support: As for `fit`.
            query: The images to classify. Without any, the forecast is for fresh ones.
            true_labels: Each query's class, or None. With half of them or more, hardness is
                measured instead of forecast.
            benchmark: Which of the model's benchmarks to rank the episode in.
            effort: As for `fit`.

        Raises:
            ModelsError: An image cannot be read, a class has no support images, or the benchmark
                is unknown.
        """
        task, named = self._task(support, effort), labelled_queries(query, true_labels)
        embedded = functools.cache(functools.partial(self.examples, named, task.sample_range))
        classifier = FittedClassifier(self, task, queries=lambda: embedded(self.encoder))
        return solve(classifier, embedded(classifier.encoder), benchmark)

    def solve(
        self,
        support: Sequence[Example],
        queries: Sequence[Example],
        benchmark: str | None = None,
    ) -> Outcome:
        """As `predict`, for embedded images."""
        classifier = FittedClassifier(self, Task(support), queries=lambda: queries)
        return solve(classifier, queries, benchmark)
