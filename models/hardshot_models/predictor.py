"""Serving one model version: predictions, hardness and percentile for a user's episode."""

import copy
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hardshot_models.card import ModelCard, StoredFile, find_model, read_card, read_file
from hardshot_models.data.episodes import Pool, Shape
from hardshot_models.devices import choose_device
from hardshot_models.errors import DataError, ImageError
from hardshot_models.hardness.banks import read_banks
from hardshot_models.hardness.calibration import Calibrated
from hardshot_models.hardness.measures import Measures
from hardshot_models.hardness.reference import (
    Reference,
    canonical,
    nearest_shape,
    percentile,
    reference_losses,
)
from hardshot_models.images import ImageSource, Pixels, load_image
from hardshot_models.model import restore_model

Embedding = NDArray[np.float32]

LossCache = Callable[[str, Callable[[], list[float]]], list[float]]
"""Returns the reference losses kept under a key, or else computes and keeps them."""


@dataclass(frozen=True)
class Measured:
    """How the labelled queries went."""

    queries: int
    accuracy: float
    loss: float
    raw_loss: float
    """The loss before calibration: the papers' hardness."""
    log_odds: float


@dataclass(frozen=True)
class Hardness:
    loss: float
    percentile: float
    reference: Reference


@dataclass(frozen=True)
class Outcome:
    classes: list[str]
    probabilities: NDArray[np.float64]
    """Calibrated: (queries, classes)."""
    labels: list[str]
    measured: Measured | None
    """None without labelled queries."""
    hardness: Hardness | None
    """None unless at least half of the queries are labelled."""


class Predictor:
    """A model version, ready for episodes. `read` gives the content of its card's files."""

    def __init__(
        self,
        card: ModelCard,
        read: Callable[[StoredFile], bytes],
        device: torch.device,
        cache: LossCache | None = None,
    ) -> None:
        self.card = card
        # A CPU is as quick one image at a time, and then no bit of an embedding depends on which
        # images it came with.
        self.batch_size = 1 if device.type == "cpu" else 32
        self._read = read
        self._cache = cache or _memory_cache()
        self._banks: dict[str, Pool] = {}
        model = restore_model(card, read(card.weights))
        # An episode is solved in double precision on the CPU, so that rounding cannot let one
        # query's result depend on the others.
        self._adapter = copy.deepcopy(model.adapter).double()
        self._head = Calibrated(copy.deepcopy(model.head).double(), card.calibration)
        self._model = model.to(device)

    @classmethod
    def load(cls, name_or_folder: str | Path, device: str = "auto") -> Self:
        """A shipped model by name, or the model in a folder."""
        folder = find_model(name_or_folder)
        return cls(read_card(folder), functools.partial(read_file, folder), choose_device(device))

    def predict(
        self,
        support: Mapping[str, Sequence[ImageSource]],
        query: Sequence[ImageSource],
        true_labels: Sequence[str | None] | None = None,
        benchmark: str | None = None,
    ) -> Outcome:
        """Classify `query` from the `support` images of each class."""
        embedded = {name: [*map(self._embed_file, files)] for name, files in support.items()}
        return self.solve(embedded, [*map(self._embed_file, query)], true_labels, benchmark)

    def embed(self, images: Sequence[Pixels]) -> list[Embedding]:
        batches = torch.from_numpy(np.stack(images)).split(self.batch_size)
        return [row for batch in batches for row in self._model.embed(batch).numpy()]

    @torch.no_grad()
    def solve(
        self,
        support: Mapping[str, Sequence[Embedding]],
        query: Sequence[Embedding],
        true_labels: Sequence[str | None] | None = None,
        benchmark: str | None = None,
    ) -> Outcome:
        """As `predict`, from embeddings."""
        truth = list(true_labels or [None] * len(query))
        benchmark = benchmark or self.card.default_benchmark
        self._check(support, len(query), truth, benchmark)
        # Ordered by content, so that neither names nor the order of upload can break a tie.
        members = {name: sorted(rows, key=np.ndarray.tobytes) for name, rows in support.items()}
        order = sorted(sorted(members), key=lambda name: [row.tobytes() for row in members[name]])
        counts = Counter(truth)
        shape = Shape(tuple(len(members[n]) for n in order), tuple(counts[n] for n in order))

        features = self._features([row for name in order for row in members[name]])
        labels = shape.support_labels().double()
        raw = self._head.classify(features, labels, self._features(query))
        logits = self._head.rescale(raw, features, labels)
        measured = _measure(raw, logits, [None if n is None else order.index(n) for n in truth])
        hardness = None
        if measured and 2 * measured.queries >= len(query):
            hardness = self.rank(measured.loss, shape, benchmark)
        return Outcome(
            classes=list(support),
            probabilities=logits[0].softmax(dim=-1)[:, [*map(order.index, support)]].numpy(),
            labels=[order[index] for index in logits[0].argmax(dim=-1).tolist()],
            measured=measured,
            hardness=hardness,
        )

    def rank(self, loss: float, shape: Shape, benchmark: str) -> Hardness:
        """Rank a calibrated loss among the benchmark's test episodes of this shape."""
        bank = self._bank(benchmark)
        nearest = nearest_shape(shape, bank)
        head = Calibrated(self._model.head, self.card.calibration)
        key = f"{benchmark} shots={nearest.shots} queries={nearest.queries}"
        reference = Reference(
            benchmark=benchmark,
            domains=bank.suppliers(nearest),
            shape=nearest,
            exact=nearest == canonical(shape),
            losses=self._cache(key, lambda: reference_losses(head, bank, nearest)),
        )
        return Hardness(loss, percentile(loss, shape.ways, reference), reference)

    def _check(
        self, support: Mapping[str, object], queries: int, truth: list[str | None], benchmark: str
    ) -> None:
        if len(truth) != queries:
            raise DataError(f"There are {queries} queries but {len(truth)} true labels.")
        if strangers := sorted({name for name in truth if name is not None} - set(support)):
            raise DataError(f"These query classes have no support images: {', '.join(strangers)}.")
        if benchmark not in self.card.benchmarks:
            choices = ", ".join(self.card.benchmarks)
            raise DataError(f"This model has no benchmark '{benchmark}'. Choose from: {choices}.")

    def _embed_file(self, source: ImageSource) -> Embedding:
        try:
            return self.embed([load_image(source, self.card.architecture.image_size)])[0]
        except ImageError as error:
            name = source if isinstance(source, str | Path) else "An image"
            raise DataError(f"{name} {error}.") from error

    def _features(self, embeddings: Sequence[Embedding]) -> Tensor:
        rows = np.array(embeddings, np.float64).reshape(1, -1, self._model.encoder.dimension)
        features: Tensor = self._adapter(torch.from_numpy(rows))
        return features

    def _bank(self, benchmark: str) -> Pool:
        if benchmark not in self._banks:
            domains = self.card.benchmarks[benchmark]
            bank = read_banks({domain: self._read(self.card.banks[domain]) for domain in domains})
            self._banks[benchmark] = replace(bank, items=self._model.adapt(bank.items))
        return self._banks[benchmark]


def _measure(raw: Tensor, calibrated: Tensor, truth: list[int | None]) -> Measured | None:
    rows = [row for row, label in enumerate(truth) if label is not None]
    if not rows:
        return None
    labels = torch.tensor([truth[row] for row in rows])
    measures = Measures.of(calibrated[:, rows], labels)
    return Measured(
        queries=len(rows),
        accuracy=measures.accuracy.item(),
        loss=measures.loss.item(),
        raw_loss=Measures.of(raw[:, rows], labels).loss.item(),
        log_odds=measures.log_odds.item(),
    )


def _memory_cache() -> LossCache:
    kept: dict[str, list[float]] = {}

    def cached(key: str, compute: Callable[[], list[float]]) -> list[float]:
        if key not in kept:
            kept[key] = compute()
        return kept[key]

    return cached
