"""Fitting or loading classifiers' versions, and embedding samples within a job."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import safetensors.torch
from safetensors import SafetensorError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, SampleRow, VersionRow
from hardshot.jobs import lifecycle
from hardshot.schemas.classifiers import Answer
from hardshot.storage import labels, references, states
from hardshot.storage.labels import LabelledImage
from hardshot.storage.measurement import acceptance_of
from hardshot_models.classifier import FittedClassifier
from hardshot_models.encoders.cache import embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.fitted_stage import stored_groupings
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.inspector import Inspector
from hardshot_models.predictor import Predictor
from hardshot_models.spec.catalogue import Effort, StageName
from hardshot_models.spec.results import Prediction
from hardshot_models.spec.setup import Setup
from hardshot_models.task import Example, Source, Task
from hardshot_worker.attempt import Attempt, PreemptedError
from hardshot_worker.embedding.cache import DatabaseStore, Stored, embed_images
from hardshot_worker.tasks.predictors import SLICE_SECONDS, Predictors
from hardshot_worker.tasks.results import rounded

Embed = Callable[[Encoder, Sequence[Stored]], Mapping[str, Features]]
"""The embeddings of stored images, by key."""

_SIZE_OF_AN_INSPECTOR = 1600


@dataclass(frozen=True)
class Version:
    """A classifier's model, effort, labelled images and precision at one version number."""

    classifier_id: str
    number: int
    model_version_id: str
    effort: Effort
    images: Sequence[LabelledImage]
    precision: str | None
    """None stands for each worker's own."""
    setup: Setup
    reviewed: frozenset[str]
    """With a normal class, the ids of the images that were labelled because of its answers."""

    @classmethod
    def read(cls, session: Session, classifier_id: str, number: int) -> "Version":
        if (row := session.get(VersionRow, (classifier_id, number))) is None:
            raise lifecycle.ClaimLostError  # The classifier has been deleted.
        images = labels.of_version(session, classifier_id, number)
        reviewed = labels.reviewed(session, classifier_id, images, row.normal)
        return cls(
            classifier_id,
            number,
            row.model_version_id,
            row.effort,
            images,
            row.precision,
            row.setup,
            reviewed,
        )


@dataclass(eq=False)
class SecondFeatures:
    """The features that further stages have asked for of some images.

    Attributes:
        embed: Gives those that are not `known`. A cached version outlives the attempt that fitted
            it, so each later attempt puts its own here.
    """

    images: Sequence[Stored]
    embed: Embed
    known: dict[StageName, dict[str, Features]] = field(default_factory=dict)

    def source(self, key: str) -> Source:
        return Source(key, self._get)

    def _get(self, encoder: Encoder, keys: Sequence[str]) -> Mapping[str, Features]:
        if encoder.inspects:  # An inspector keeps what it needs of these.
            wanted = set(keys)
            return self.embed(encoder, [i for i in self.images if i.key in wanted])
        known = self.known.setdefault(encoder.stage, {})
        if missing := set(keys) - known.keys():
            known |= self.embed(encoder, [i for i in self.images if i.key in missing])
        return {key: known[key] for key in keys}


@dataclass(frozen=True)
class Fitted:
    """A version that is ready to answer, with its images' embeddings by key."""

    version: Version
    predictor: Predictor
    embeddings: Mapping[str, Features]
    second: SecondFeatures
    classifier: FittedClassifier | Inspector
    """Its support images are named by their samples' ids."""
    cache: FitCache
    """What the next version's fit starts from."""

    @property
    def size(self) -> int:
        """Its memory, in images' embeddings."""
        return len(self.embeddings) + (_SIZE_OF_AN_INSPECTOR if self.version.setup.normal else 0)

    def benchmark(self, row: ClassifierRow) -> str:
        """The classifier's benchmark, or this model's default if the classifier is moving to
        another model."""
        return self.predictor.card.benchmark_or_default(row.benchmark)

    def state(self) -> bytes:
        """What another worker needs, beside the embeddings, to answer without fitting."""
        return safetensors.torch.save(self.classifier.state())

    def answer(self, row: ClassifierRow, images: Sequence[Example]) -> list[Answer]:
        acceptance = acceptance_of(row)
        return [
            Answer.model_validate(
                rounded(
                    {
                        "id": None,
                        "label": each.label,
                        "confidence": each.confidence,
                        "probabilities": each.probabilities,
                        "label_set": each.label_set,
                        "unknown": each.unknown,
                        "novelty": each.novelty,
                        "accepted": acceptance.accepts(each.label, each.acceptance_score),
                        "stage": each.stage or "standard",
                        "version": self.version.number,
                    }
                )
                | _inspected(each)
            )
            for each in (self.classifier.predict(images) if images else [])
        ]


def _inspected(prediction: Prediction) -> dict[str, object]:
    if prediction.anomaly_score is None:
        return {}
    return {
        "anomaly_score": rounded(prediction.anomaly_score),
        "anomaly_map": prediction.anomaly_map,
        "nearest_good": prediction.nearest_support[0],
    }


def fit(
    predictor: Predictor,
    version: Version,
    embeddings: Mapping[str, Features],
    second: SecondFeatures,
    stored: bytes | None = None,
    cache: FitCache = NO_CACHE,
) -> Fitted:
    """Load a version from its `stored` state. It is fitted if that is missing, damaged, or of other
    embeddings, as when this worker has fallen back to another runtime."""
    images = sorted(version.images, key=lambda image: image.label)
    support = (Example(i.id, embeddings[i.key], i.label, second.source(i.key)) for i in images)
    state = None
    with contextlib.suppress(SafetensorError):
        state = safetensors.torch.load(stored) if stored else None
    task = Task(support, effort=version.effort, groupings=stored_groupings(state or {}))
    setup = version.setup
    classifier = (
        Inspector(
            predictor,
            task,
            setup.normal,
            setup.false_alarms,
            version.reviewed,
            state,
            setup.confirmed,
        )
        if setup.normal
        else FittedClassifier(predictor, task, state=state, cache=cache)
    )
    return Fitted(version, predictor, embeddings, second, classifier, cache)


class FittedVersions:
    """An LRU cache of one fitted version for each classifier, bounded by their images in all."""

    def __init__(self, most_images: int) -> None:
        self._most_images, self._recent = most_images, OrderedDict[str, Fitted]()

    def cached(self, classifier_id: str, number: int) -> Fitted | None:
        if (fitted := self._recent.get(classifier_id)) and fitted.version.number == number:
            self._recent.move_to_end(classifier_id)
            return fitted
        return None

    def fit(
        self,
        version: Version,
        predictor: Predictor,
        embed: Embed,
        embed_second: Embed,
        stored: bytes | None,
    ) -> Fitted:
        """As `fit`, but as an update of its classifier's last version. It reads only the images
        that that one lacked."""
        last = self._recent.pop(version.classifier_id, None)
        known: dict[StageName, Mapping[str, Features]] = {}
        cache = FitCache()
        if last and last.predictor.is_same_as(predictor):
            stage = predictor.lasting_encoder(last.version.effort).stage
            known = {**last.second.known, stage: last.embeddings}
            if last.version.effort == version.effort:  # Another may not need the same stages.
                cache = last.cache
        del last
        kept = {
            stage: {i.key: each[i.key] for i in version.images if i.key in each}
            for stage, each in known.items()
        }
        encoder = predictor.lasting_encoder(version.effort)
        first = kept.pop(encoder.stage, {})
        first |= embed(encoder, [i for i in version.images if i.key not in first])
        second = SecondFeatures(version.images, embed_second, kept)
        return fit(predictor, version, first, second, stored, cache)

    def keep(self, fitted: Fitted) -> Fitted:
        """Cache a fitted version. Call only after its commit, since another may yet take the
        number."""
        self._recent[fitted.version.classifier_id] = fitted
        while len(self._recent) > 1 and self._most_images < sum(
            each.size for each in self._recent.values()
        ):
            self._recent.popitem(last=False)
        return fitted


@dataclass(frozen=True)
class Work:
    """An attempt at a job for one classifier, with what its worker keeps warm."""

    attempt: Attempt
    predictors: Predictors
    versions: FittedVersions
    classifier_id: str

    def fitted(self, number: int) -> Fitted:
        if cached := self.versions.cached(self.classifier_id, number):
            cached.second.embed = self.embed_second
            return cached
        with self.attempt.backend.db.read() as session:
            version = Version.read(session, self.classifier_id, number)
            stored = states.read(session, self.classifier_id)
        return self.versions.keep(self.fit(version, stored))

    def fit(self, version: Version, stored: bytes | None = None) -> Fitted:
        return self.versions.fit(
            version, self._predictor(version), self.embed, self.embed_second, stored
        )

    def fit_aside(self, version: Version) -> Fitted:
        """Fit a version that is not to answer, which leaves the cache alone."""
        predictor = self._predictor(version)
        embeddings = self.embed(predictor.lasting_encoder(version.effort), version.images)
        with self.attempt.uninterrupted(len(version.images)):
            second = SecondFeatures(version.images, self.embed_second)
            return fit(predictor, version, embeddings, second)

    def _predictor(self, version: Version) -> Predictor:
        which = (version.model_version_id, version.precision, version.setup.region)
        return self.predictors.get(self.attempt, *which)

    def examples(
        self, fitted: Fitted, samples: Sequence[SampleRow], *, comparable: bool = False
    ) -> list[Example]:
        """Ready to be classified. If they are `comparable`, their near copies in the support can be
        found too, which takes an inspector another pass."""
        encoder = fitted.classifier.encoder
        if comparable and encoder.inspects:
            encoder = fitted.predictor.lasting_encoder(fitted.version.effort)
        embeddings = self.embed(encoder, samples)
        source = SecondFeatures(samples, self.embed_second).source
        return [Example(s.id, embeddings[s.key], source=source(s.key)) for s in samples]

    def embed_second(self, encoder: Encoder, samples: Sequence[Stored]) -> dict[str, Features]:
        with self.attempt.embedding():
            self.predictors.fetch_second(self.attempt, encoder)
            return self.embed(
                encoder, samples, "thorough" if encoder.stage == "thorough" else "standard"
            )

    def embed(
        self, encoder: Encoder, samples: Sequence[Stored], stage: StageName = "standard"
    ) -> dict[str, Features]:
        backend, keys = self.attempt.backend, {sample.key for sample in samples}
        cached = embed_cached(encoder, DatabaseStore(backend.db), keys, lambda key: None)
        if not (missing := keys - cached.keys()):
            return cached
        still = select(func.count(SampleRow.key.distinct())).where(
            SampleRow.classifier_id == self.classifier_id, SampleRow.key.in_(missing)
        )
        with references.temporary(backend, missing):
            with backend.db.write() as session:
                allowed = backend.settings.deadline_for(len(keys))
                lifecycle.enter_stage(session, self.attempt.claim, stage)
                lifecycle.expect(session, self.attempt.claim, len(cached), len(keys), allowed)
                gone = session.scalar(still) != len(missing)
            if gone:  # Before it was referenced. The next attempt does without it.
                raise PreemptedError
            new = [sample for sample in samples if sample.key in missing]
            return cached | self.embed_held(encoder, new, len(cached), stage)

    def embed_held(
        self,
        encoder: Encoder,
        images: Sequence[Stored],
        done: int = 0,
        stage: StageName = "standard",
    ) -> dict[str, Features]:
        """Embed images that the caller holds blob references to."""
        return embed_images(
            self.attempt,
            encoder,
            images,
            lambda session, more, _: lifecycle.advance(
                session, self.attempt.claim, done + more, stage
            ),
            slice_seconds=SLICE_SECONDS,
        )

    def classifier(self, session: Session) -> ClassifierRow:
        if row := session.get(ClassifierRow, self.classifier_id):
            return row
        raise lifecycle.ClaimLostError

    def lock(self, session: Session) -> ClassifierRow:
        labels.lock(session, self.classifier_id)
        return self.classifier(session)
