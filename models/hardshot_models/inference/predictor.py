"""Serving one model version: from a user's episode to its outcome."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from hardshot_models.assessment.storage import read_assessor
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.devices import choose_device
from hardshot_models.findings import find_all
from hardshot_models.findings.evidence import UNLABELLED, DomainStatistics, Evidence
from hardshot_models.hardness.benchmarks import read_banks
from hardshot_models.hardness.measures import Measures
from hardshot_models.hardness.reference import (
    USUAL_QUERIES,
    ReferenceDistribution,
    canonical,
    nearest_shape,
    percentile,
    reference_key,
    reference_losses,
)
from hardshot_models.images import ImageSource, load_image
from hardshot_models.inference.embedding import Embedder, Example
from hardshot_models.inference.outcome import Hardness, Measured, Outcome, Source
from hardshot_models.model import restore_model
from hardshot_models.spec.card import ModelCard, StoredFile, find_model, read_card, read_file
from hardshot_models.spec.errors import DataError, ImageError

_NEAREST = 3
_TIE_BREAK = 1e-9

LossCache = Callable[[str, Callable[[], list[float]]], list[float]]
"""Returns the reference losses cached under a key, or else computes and caches them."""


class Predictor:
    """A model version that classifies a user's images, and says how hard the task is and why.

    It computes what the service does. Make one with `load`; the constructor is for models that
    lie elsewhere than in a folder.

    Args:
        card: The model's card.
        read: Gives the content of a file that the card names.
        device: Where to embed images.
        cache: Where to cache reference losses. The default is in memory.

    Example:
        >>> predictor = Predictor.load("conv4-r2d2")
        >>> support = {"cat": ["cat1.jpg", "cat2.jpg"], "dog": ["dog1.jpg"]}
        >>> outcome = predictor.predict(support, ["new.jpg"])
        >>> outcome.classes, outcome.probabilities.shape
        (['cat', 'dog'], (1, 2))

    References:
        Basu et al., 2021. On Hard Episodes in Meta-Learning (hardness as the queries' loss).
    """

    def __init__(
        self,
        card: ModelCard,
        read: Callable[[StoredFile], bytes],
        device: torch.device,
        cache: LossCache | None = None,
    ) -> None:
        self.card = card
        self._read = read
        self._cache = cache or _memory_cache()
        model = restore_model(card, read(card.weights))
        # An episode is solved in double precision on the CPU, so that rounding cannot let one
        # query's result depend on the others.
        self._adapter = copy.deepcopy(model.adapter).double()
        self._head = copy.deepcopy(model.head).double()
        self._assessor = read_assessor(read(card.served_assessor().file))
        self._model = model.to(device)
        self.embed = Embedder(self._model)

    @classmethod
    def load(cls, name_or_folder: str | Path, device: str = "auto") -> Self:
        """Load a model for prediction. A pretrained encoder is downloaded on first use.

        Args:
            name_or_folder: A shipped model's name, or a folder that `train` wrote.
            device: `auto`, `cpu` or `cuda`.

        Raises:
            ModelsError: The model's files are missing or damaged, or the device is not there.
        """
        folder = find_model(name_or_folder)
        return cls(read_card(folder), functools.partial(read_file, folder), choose_device(device))

    def predict(
        self,
        support: Mapping[str, Sequence[ImageSource]],
        query: Sequence[ImageSource],
        true_labels: Sequence[str | None] | None = None,
        benchmark: str | None = None,
    ) -> Outcome:
        """Classify queries from a few labelled images of each class.

        A query's prediction depends on no other query, and on no name or order.

        Args:
            support: The labelled images of two or more classes, by class. An image is a path, a
                file's bytes, or an open binary file.
            query: The images to classify. Without any, the forecast is for fresh ones.
            true_labels: Each query's class, or None. With half of them or more, hardness is
                measured instead of forecast.
            benchmark: Which of the model's benchmarks to rank the episode in.

        Returns:
            The outcome. It names a file by its path, or else as `support/<class>/<n>` or
            `query/<n>`.

        Raises:
            ModelsError: An image cannot be read, a class has no support images, or the benchmark
                is unknown.
        """
        truth = true_labels or [None] * len(query)
        if len(truth) != len(query):
            raise DataError(f"There are {len(query)} queries but {len(truth)} true labels.")
        if empty := [name for name, sources in support.items() if not sources]:
            raise DataError(f"These classes have no support images: {', '.join(empty)}.")
        examples = [
            self._example(source, f"support/{name}/{n}", name)
            for name, sources in support.items()
            for n, source in enumerate(sources)
        ]
        queries = [self._example(source, f"query/{n}", truth[n]) for n, source in enumerate(query)]
        return self.solve(examples, queries, benchmark)

    @torch.no_grad()
    def solve(
        self, support: Sequence[Example], queries: Sequence[Example], benchmark: str | None = None
    ) -> Outcome:
        """As `predict`, from embeddings."""
        benchmark = benchmark or self.card.default_benchmark
        classes = list(dict.fromkeys(str(image.label) for image in support))
        self._check(classes, queries, benchmark)
        # Ordered by content, so that neither names nor the order of upload can break a tie.
        shuffle = sorted(range(len(queries)), key=lambda row: queries[row].content)
        evidence = self._examine(_by_content(support), [queries[row] for row in shuffle])
        back = torch.tensor(shuffle, dtype=torch.long).argsort()

        assessment, order = evidence.assessment, evidence.classes
        logits, sets = assessment.logits[back], assessment.label_sets[back]
        ranked = logits.argsort(descending=True, stable=True)
        # Copies are equally near, so their place in the order decides, and not rounding.
        distances = assessment.output.distances[0] + _TIE_BREAK * torch.arange(len(support))
        nearest = distances.topk(min(_NEAREST, len(support)), largest=False)
        measured = _measure(evidence)
        return Outcome(
            classes=classes,
            probabilities=logits.softmax(dim=-1)[:, [*map(order.index, classes)]].numpy(),
            labels=[order[way] for way in evidence.predicted[back].tolist()],
            label_sets=[
                [order[way] for way in ways[:size]]
                for ways, size in zip(ranked.tolist(), sets.sum(dim=-1).tolist(), strict=True)
            ],
            unknown=assessment.unknown[back].tolist(),
            nearest_support=[
                [evidence.support_files[row] for row in rows]
                for rows in nearest.indices[back].tolist()
            ],
            measured=measured,
            forecast=assessment.forecast,
            hardness=self._hardness(evidence, measured, benchmark),
            findings=find_all(evidence),
        )

    def _examine(self, support: dict[str, list[Example]], queries: list[Example]) -> Evidence:
        images = [image for members in support.values() for image in members]
        shape = Shape(tuple(map(len, support.values())), (0,) * len(support))
        embeddings, labels = self._embeddings(images), shape.support_labels().double()
        query = self._embeddings(queries)
        ways: dict[str | None, int] = {name: way for way, name in enumerate(support)}
        fingerprints = [
            np.frombuffer(image.embedded.fingerprint, np.uint8) for image in images + queries
        ]
        return Evidence(
            classes=list(support),
            support_files=[image.file for image in images],
            query_files=[image.file for image in queries],
            query=query,
            fingerprints=torch.from_numpy(np.array(fingerprints, np.float64)),
            truth=torch.tensor([ways.get(image.label, UNLABELLED) for image in queries]).long(),
            assessment=self._assessor.assess(self._head, embeddings, labels, query),
            domains=self._domains,
        )

    def _hardness(self, evidence: Evidence, measured: Measured | None, benchmark: str) -> Hardness:
        shots = tuple(evidence.geometry.shots.long().tolist())
        if measured and evidence.mostly_labelled:
            counts = Counter(evidence.truth.tolist())
            shape = Shape(shots, tuple(counts[way] for way in range(len(shots))))
            return self._rank("measured", measured.loss, shape, benchmark)
        shape = Shape(shots, (USUAL_QUERIES,) * len(shots))
        return self._rank("forecast", evidence.assessment.forecast.loss, shape, benchmark)

    def _rank(self, source: Source, loss: float, shape: Shape, benchmark: str) -> Hardness:
        """Rank a calibrated loss among the benchmark's test episodes of this shape."""
        bank = self._banks.only(self.card.benchmarks[benchmark])
        nearest = nearest_shape(shape, bank)
        head = self._assessor.temperature.calibrate(self._model.head)
        key = reference_key(benchmark, nearest)
        reference = ReferenceDistribution(
            benchmark=benchmark,
            domains=bank.suppliers(nearest),
            shape=nearest,
            exact=nearest == canonical(shape),
            losses=self._cache(key, lambda: reference_losses(head, bank, nearest)),
        )
        return Hardness(source, loss, percentile(loss, shape.ways, reference), reference)

    def _check(self, classes: list[str], queries: Sequence[Example], benchmark: str) -> None:
        labels = {image.label for image in queries if image.label is not None}
        if unknown := sorted(labels.difference(classes)):
            raise DataError(f"These query classes have no support images: {', '.join(unknown)}.")
        if benchmark not in self.card.benchmarks:
            choices = ", ".join(self.card.benchmarks)
            raise DataError(f"This model has no benchmark '{benchmark}'. Choose from: {choices}.")

    def _example(self, source: ImageSource, place: str, label: str | None) -> Example:
        file = str(source) if isinstance(source, str | Path) else place
        try:
            pixels = load_image(source, self.card.architecture.image_size)
        except ImageError as error:
            raise DataError(f"{file} {error}.") from error
        return Example(file, self.embed([pixels])[0], label)

    def _embeddings(self, images: Sequence[Example]) -> Tensor:
        rows = np.array([image.embedded.vector for image in images], np.float64)
        embeddings: Tensor = self._adapter(
            torch.from_numpy(rows.reshape(-1, self._model.encoder.dimension))
        )
        return embeddings

    @functools.cached_property
    def _banks(self) -> Pool:
        banks = read_banks({domain: self._read(file) for domain, file in self.card.banks.items()})
        return replace(banks, items=self._model.adapt(banks.items))

    @functools.cached_property
    def _domains(self) -> list[DomainStatistics]:
        return DomainStatistics.all_of(self._banks)


def _by_content(support: Iterable[Example]) -> dict[str, list[Example]]:
    """Each class's images. Both are in an order that only their content decides."""
    members: dict[str, list[Example]] = {}
    for image in sorted(support, key=lambda image: (image.content, str(image.label))):
        members.setdefault(str(image.label), []).append(image)
    return dict(sorted(members.items(), key=lambda each: [image.content for image in each[1]]))


def _measure(evidence: Evidence) -> Measured | None:
    rows, assessment = evidence.labelled, evidence.assessment
    if not rows.any():
        return None
    measures = Measures.of(assessment.logits[None, rows], evidence.truth[rows])
    return Measured(
        queries=int(rows.sum()),
        accuracy=measures.accuracy.item(),
        loss=measures.loss.item(),
        raw_loss=Measures.of(assessment.output.logits[:, rows], evidence.truth[rows]).loss.item(),
        log_odds=measures.log_odds.item(),
    )


def _memory_cache() -> LossCache:
    losses: dict[str, list[float]] = {}

    def cached(key: str, compute: Callable[[], list[float]]) -> list[float]:
        if key not in losses:
            losses[key] = compute()
        return losses[key]

    return cached
