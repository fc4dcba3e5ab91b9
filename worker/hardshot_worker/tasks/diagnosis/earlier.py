"""The finding `earlier_labels`, for an episode that is being evaluated."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hardshot.db.tables import EpisodeRow, ImageRow
from hardshot.schemas import Result
from hardshot.storage import task_labels, tasks
from hardshot.storage.backend import Backend
from hardshot_models.analysis.findings.evidence import GOOD
from hardshot_models.analysis.tasks.earlier_labels import SHOTS, earlier_labels
from hardshot_models.encoders.cache import embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.predictor import Predictor
from hardshot_models.task import Example
from hardshot_worker.embedding.cache import DatabaseStore
from hardshot_worker.tasks.second_look import CachedLook

_MOST_READ = 400
_ADVICE = ("more_shots", "unlike_benchmark")


def add_finding(
    backend: Backend,
    predictor: Predictor,
    encoder: Encoder,
    episode: EpisodeRow,
    images: Sequence[ImageRow],
    embeddings: Mapping[str, Features],
    result: Result,
) -> None:
    """`embeddings` are by this `encoder`. Only cached ones are added to them, so that it takes an
    episode little longer."""
    sizes = Counter(str(image.label) for image in images if image.role == "support")
    if episode.borrowed or result.accuracy >= GOOD or min(sizes.values()) >= SHOTS:
        return
    if not (offered := _offered(backend, episode, set(embeddings))):
        return
    look = CachedLook(backend, episode.effort)
    cached = embed_cached(encoder, DatabaseStore(backend.db), offered, lambda key: None)
    features = {**embeddings, **cached}
    earlier = [
        Example(key, features[key], label, look.source(key))
        for key, label in offered.items()
        if key in features
    ]
    own = [Example(i.key, features[i.key], i.label, look.source(i.key)) for i in images]
    support, queries = (
        [each for each, image in zip(own, images, strict=True) if image.role == role]
        for role in ("support", "query")
    )
    measured = result.ranked[0].source == "measured"
    if finding := earlier_labels(predictor.fit, support, queries, earlier, measured=measured):
        faults = [each for each in result.findings if each.kind not in _ADVICE]
        caveats = [each for each in result.findings if each.kind == "unlike_benchmark"]
        result.findings = [*faults, finding, *caveats]


def _offered(backend: Backend, episode: EpisodeRow, own: set[str]) -> dict[str, str]:
    """By key and newest first, the undoubted labels of the task that the episode will join."""
    with backend.db.read() as session:
        if not (fitting := tasks.matching(session, episode.user_id, episode.classes, own)):
            return {}
        known = task_labels.read(session, fitting[0], unmerged=episode.classes)
    left_out = own | _dropped(known, episode, own) | known.doubts.keys()
    room = dict.fromkeys(episode.classes, min(2 * SHOTS, _MOST_READ // len(episode.classes)))
    offered = {}
    for key, label in known.labels.items():
        if key not in left_out and room.get(label):
            room[label] -= 1
            offered[key] = label
    return offered


def _dropped(known: task_labels.TaskLabels, episode: EpisodeRow, own: set[str]) -> set[str]:
    """The images that this revision takes out of its parent, which the task does not know yet."""
    parent = {
        i.key for source in known.sources if source.id == episode.parent_id for i in source.images
    }
    return parent - own if own <= parent else set()
