"""The diagnosis job: a task's causes and remedies, and what its past remedies changed."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from hardshot.db.tables import EpisodeRow, ModelVersionRow, TrainedImageRow
from hardshot.db.tasks import RemedyRow, SettledLabelRow, TaskMemberRow, TaskRow
from hardshot.jobs import lifecycle
from hardshot.storage import references, task_labels, tasks, versions
from hardshot.storage.task_labels import Source, TaskImage, TaskLabels
from hardshot_models.analysis.tasks.diagnosis import History, diagnose
from hardshot_models.analysis.tasks.replay import (
    Marks,
    PastEpisode,
    compare,
    held_out_marks,
    replay,
)
from hardshot_models.predictor import Predictor
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.diagnosis import Change
from hardshot_models.spec.errors import EncoderUnavailableError
from hardshot_models.task import Example, Task
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.cache import embed_images
from hardshot_worker.tasks.predictors import SLICE_SECONDS, Predictors
from hardshot_worker.tasks.results import rounded
from hardshot_worker.tasks.second_look import CachedLook, SecondLook

_LABELLED = 600
_LABELLED_A_CLASS = 60
_CONFLICTS = 200
_EPISODES = 12
_QUERIES = 100
_IMAGES_OF_EPISODES = 2000
_REMEDIES = 5  # Older ones that are still to be measured are given up.


@dataclass(frozen=True)
class _Stored:
    """The part of a task that is diagnosed."""

    task: TaskRow
    model_version_id: str
    effort: Effort
    ran_on_quick: bool
    """Whether all of its episodes did. It is then diagnosed there, or the diagnosis would embed at
    full size all that they have spared."""
    known: TaskLabels
    labelled: Sequence[TaskImage]
    conflicts: Sequence[TaskImage]
    episodes: Sequence[tuple[Source, float]]
    """Oldest first, with their accuracy and their labels as they were given."""
    remedies: Sequence[RemedyRow]
    settled_at: Mapping[str, datetime]

    @property
    def images(self) -> list[TaskImage]:
        own = (image for source, _ in self.episodes for image in source.images)
        return list({i.key: i for i in (*own, *self.labelled, *self.conflicts)}.values())

    def history(self, example: Callable[[TaskImage], Example]) -> History:
        """With the episodes' labels as they were given."""

        def of_role(source: Source, role: str) -> list[Example]:
            return [example(image) for image in source.images if image.role == role]

        return History(
            [example(image) for image in self.labelled],
            [PastEpisode(of_role(s, "support"), of_role(s, "query"), a) for s, a in self.episodes],
            [(example(image), self.known.conflicts[image.key]) for image in self.conflicts],
            self.known.settled,
        )


def run_diagnosis(attempt: Attempt, predictors: Predictors) -> None:
    backend, claim = attempt.backend, attempt.claim
    with backend.db.read() as session:
        if (task := session.scalar(select(TaskRow).filter_by(job_id=claim.job_id))) is None:
            raise lifecycle.ClaimLostError
        stored = _read(session, task)
    with references.temporary(backend, (image.key for image in stored.images)):
        # Deleting a member deletes this job, so renewing proves that no image had gone.
        with backend.db.write() as session:
            lifecycle.renew(session, claim, backend.settings.lease_seconds)
        work = _Work(attempt, predictors, stored)
        changes = {row.id: work.measure(row) for row in stored.remedies[:_REMEDIES]}
        with attempt.uninterrupted(len(stored.images)):
            diagnosis = diagnose(work.predictor.fit, work.as_settled(work.given))
    with backend.db.write() as session:
        tasks.lock(session, task.user_id)
        lifecycle.succeed(session, claim)
        task = session.get_one(TaskRow, task.id)
        task.diagnosis = rounded(diagnosis.model_dump())
        tasks.judge_attention(task)
        for row in stored.remedies:  # One that has grown meanwhile is left for the next diagnosis.
            same = update(RemedyRow).filter_by(id=row.id, description=row.description)
            change = changes.get(row.id)
            session.execute(same.values(measured=True, change=change and change.model_dump()))


def _read(session: Session, task: TaskRow) -> _Stored:
    known = task_labels.read(session, task)
    keys = known.in_turn(a_class=_LABELLED_A_CLASS)[:_LABELLED]
    labelled = [known.images[key]._replace(label=known.labels[key]) for key in keys]

    newest = select(TaskMemberRow).filter_by(task_id=task.id, is_classifier=False)
    newest = newest.where(tasks.IS_LATEST).order_by(*tasks.NEWEST_FIRST).limit(_EPISODES)
    sources, episodes, count = {source.id: source for source in known.sources}, [], 0
    for member in session.scalars(newest):
        if member.id in sources and count < _IMAGES_OF_EPISODES:
            source = _with_fewer_queries(sources[member.id])
            episodes.append((source, member.accuracy["value"]))
            count += len(source.images)

    model = session.get_one(ModelVersionRow, task.model_version_id)
    waiting = select(RemedyRow).filter_by(task_id=task.id, measured=False)
    times = select(SettledLabelRow.key, SettledLabelRow.created_at).filter_by(task_id=task.id)
    return _Stored(
        task,
        model.id if model.usable else versions.find_default(session).id,
        tasks.effort_of(session, task.id),
        _first_stages(session, [source.id for source, _ in episodes]) == {"quick"},
        known,
        labelled,
        [known.images[key] for key in itertools.islice(known.conflicts, _CONFLICTS)],
        episodes[::-1],
        session.scalars(waiting.order_by(RemedyRow.created_at.desc())).all(),
        dict(session.execute(times).all()),
    )


def _first_stages(session: Session, episode_ids: Sequence[str]) -> set[str]:
    stages = select(EpisodeRow.result["first_stage"].as_string())
    return set(session.scalars(stages.where(EpisodeRow.id.in_(episode_ids))))


def _with_fewer_queries(episode: Source) -> Source:
    """Labelled ones first, and in the order of their keys, which is a random one."""
    queries = [image for image in episode.images if image.role == "query"]
    queries.sort(key=lambda image: (image.label is None, image.key))
    support = [image for image in episode.images if image.role == "support"]
    return replace(episode, images=[*support, *queries[:_QUERIES]])


class _Work:
    """An attempt at a diagnosis. `given` is the task's history, embedded by its own model."""

    def __init__(self, attempt: Attempt, predictors: Predictors, stored: _Stored) -> None:
        self._attempt, self._predictors, self._stored = attempt, predictors, stored
        self._embedded = 0
        self.predictor = predictors.get(attempt, stored.model_version_id)
        effort = "quick" if stored.effort == "auto" and stored.ran_on_quick else stored.effort
        self.given = self._history(self.predictor, effort, CachedLook(attempt.backend, effort))

    def _in_full(self, predictor: Predictor) -> History:
        """With the second looks that a new episode or classifier of the task would get."""
        if (effort := self._stored.effort) in ("quick", "standard"):
            return self._history(predictor, effort, CachedLook(self._attempt.backend, effort))
        look = SecondLook(self._attempt, self._predictors, self._stored.images)
        return self._history(predictor, effort, look)

    def _history(
        self, predictor: Predictor, effort: Effort, look: CachedLook | SecondLook
    ) -> History:
        attempt, images, before = self._attempt, self._stored.images, self._embedded

        def record(session: Session, done: int, _: int) -> None:
            lifecycle.advance(session, attempt.claim, before + done)

        encoder = predictor.lasting_encoder(effort)
        features = embed_images(attempt, encoder, images, record, slice_seconds=SLICE_SECONDS)
        self._embedded += len(images)
        return self._stored.history(
            lambda i: Example(i.key, features[i.key], i.label, look.source(i.key))
        )

    def as_settled(self, history: History, merged: Mapping[str, str] | None = None) -> History:
        """With the settled labels in its episodes, and with these merges or else the task's."""
        merged = self._stored.task.merged if merged is None else merged
        labels = self._stored.known.settled
        episodes = [each.relabelled(labels).renamed(merged) for each in history.episodes]
        return replace(history, episodes=episodes)

    def measure(self, remedy: RemedyRow) -> Change | None:
        """The newest episodes are run again without the remedy and with it."""
        try:
            return self._measure(remedy)
        except EncoderUnavailableError:  # The diagnosis itself may need no such encoder.
            return None

    def _measure(self, remedy: RemedyRow) -> Change | None:
        if remedy.kind == "promotion":
            return self._promotion(remedy.details["before"], remedy.details["after"])
        fit, stored = self.predictor.fit, self._stored
        if not stored.episodes or len({image.label for image in stored.labelled}) < 2:
            return None  # A classifier's own versions show what a change did to it.
        given = self._in_full(self.predictor) if remedy.kind == "classifier" else self.given
        with self._attempt.uninterrupted(len(stored.images)):
            now = replay(fit, self.as_settled(given).replayed)
            if remedy.kind == "classifier":
                return compare(now, held_out_marks(fit(Task(given.labelled))))
            if remedy.kind == "merge_classes":
                merged = {
                    a: b for a, b in stored.task.merged.items() if a != remedy.details["merge"]
                }
                return compare(replay(fit, self.as_settled(self.given, merged).replayed), now)
            # The settled labels judge both, so correcting a query's label is no gain.
            settled = stored.known.settled
            older = {
                k: settled[k]
                for k, at in stored.settled_at.items()
                if at < remedy.created_at and k in settled
            }
            unmended = (
                e.relabelled(older).relabelled(settled, support=False).renamed(stored.task.merged)
                for e in given.replayed
            )
            return compare(replay(fit, unmended), now)

    def _promotion(self, *ids: str) -> Change | None:
        """Neither version is tested on an image that one of them was trained on."""
        attempt, images = self._attempt, self._stored.images
        with attempt.backend.db.read() as session:
            if not all(session.get_one(ModelVersionRow, each).usable for each in ids):
                return None
            seen = select(TrainedImageRow.key).where(TrainedImageRow.model_version_id.in_(ids))
            trained = set(session.scalars(seen))
        marks: list[Marks] = []
        for version_id in ids:
            predictor = self._predictors.get(attempt, version_id)
            history = self._in_full(predictor)
            with attempt.uninterrupted(len(images)):
                marks.append(replay(predictor.fit, self.as_settled(history).replayed, trained))
        return compare(*marks)
