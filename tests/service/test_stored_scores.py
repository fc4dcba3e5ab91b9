"""The scores that the first release stored, once they are migrated."""

import psycopg
from sqlalchemy import select

from hardshot.db.scores import ScoreRow, folded_title, microseconds
from hardshot.db.tables import EpisodeRow
from tests.compatibility.record_data_folder import ARCHIVES, unpack


def test_stored_scores_get_their_title_version_time_and_revision(fresh, database):
    unpack(ARCHIVES / "0.1.0.tar.xz", database, fresh.folder)
    if database == "postgresql":
        with psycopg.connect(fresh.settings["database_url"]) as connection:
            connection.execute((fresh.folder / "dump.sql").read_bytes())
    fresh.backend().db.migrate()
    with fresh.backend().db.read() as session:
        scored = session.execute(select(ScoreRow, EpisodeRow).join(EpisodeRow)).all()
    for score, episode in scored:
        assert score.title == folded_title(episode.name, episode.id)
        assert score.version == episode.model_version.version
        assert score.uploaded == microseconds(episode.created_at)
    revised = {episode.parent_id for _, episode in scored if episode.parent_id}
    assert {score.episode_id for score, _ in scored if score.superseded} == revised != set()
