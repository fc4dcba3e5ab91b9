"""What consenting classifiers give to a data set from episodes. Each is one task."""

from collections.abc import Iterator
from datetime import UTC

from sqlalchemy import select
from sqlalchemy.orm import Session

from hardshot.db.classifiers import ClassifierRow, VersionRow
from hardshot.db.tables import WithdrawalRow
from hardshot.schemas.admin import EpisodeSelection
from hardshot.storage import labels


def offers(
    session: Session, wanted: EpisodeSelection
) -> Iterator[tuple[ClassifierRow, dict[str, str]]]:
    """Each with its labels by image key, less the images that its owner has withdrawn. An image
    that one user has in several counts once, in the one that learned last."""
    consenting = select(ClassifierRow).filter_by(allow_training=True)
    taken: dict[int, set[str]] = {}
    for row in session.scalars(consenting.order_by(ClassifierRow.learned_at.desc())).all():
        version = session.get(VersionRow, (row.id, row.assessed_version))
        if version is None or not _fits(row, version, wanted):
            continue
        if row.user_id not in taken:
            withdrawn = select(WithdrawalRow.key).filter_by(user_id=row.user_id)
            taken[row.user_id] = set(session.scalars(withdrawn))
        images = labels.of_version(session, row.id, None)
        if offered := {i.key: i.label for i in images if i.key not in taken[row.user_id]}:
            taken[row.user_id] |= offered.keys()
            yield row, offered


def _fits(row: ClassifierRow, version: VersionRow, wanted: EpisodeSelection) -> bool:
    """As an episode would that was made with its newest assessed version."""
    assert version.result is not None
    since, before = (t and t.replace(tzinfo=t.tzinfo or UTC) for t in (wanted.since, wanted.before))
    percentile, model = version.result["hardness"]["percentile"], version.model_version
    return (
        percentile >= (wanted.min_percentile or 0)
        and (wanted.below_percentile is None or percentile < wanted.below_percentile)
        and not wanted.measured
        and (wanted.search or "").casefold() in row.name.casefold()
        and (before is None or version.created_at < before)
        and wanted.user in (None, row.user.name)
        and wanted.name in (None, row.name)
        and wanted.model in (None, model.name, str(model.ref))
        and wanted.shape in (None, (len(version.class_sizes), min(version.class_sizes.values())))
        and (since is None or since <= version.created_at)
        and (wanted.until is None or version.created_at.date() <= wanted.until)
    )
