"""How long the hardness overview takes at 100,000 episodes.

    python -m benchmarks.overview

It fills a temporary SQLite database with made-up scores, or the empty one that
HARDSHOT_DATABASE_URL names, and times whole pages from a running API over loopback.
"""

import random
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import httpx
from sqlalchemy import insert, select, text

from hardshot.actions.auth import create_key
from hardshot.app import create_app
from hardshot.cli.server import listen, running
from hardshot.db.scores import ScoreRow
from hardshot.db.tables import EpisodeRow, JobRow, ModelVersionRow, UserRow, new_id, now
from hardshot.jobs.dispatch import CeleryDispatcher
from hardshot.settings import Settings
from hardshot.storage.backend import Backend, open_backend

EPISODES = 100_000
USERS = 50
DAYS = 365
REPEATS = 11
ADMIN_KEY = new_id()


def fill(backend: Backend) -> None:
    """The first user has half of the episodes."""
    rng, rows = random.Random(0), []
    with backend.db.read() as session:
        users = session.scalars(select(UserRow.id).where(UserRow.name != "admin")).all()
        models = session.execute(select(ModelVersionRow.id, ModelVersionRow.name)).all()
    for n in range(EPISODES):
        (version_id, model), hardness = rng.choice(models), rng.random()
        episode_id, created = new_id(), now() - timedelta(days=DAYS * (1 - n / EPISODES))
        rows.append({
            "id": episode_id, "episode_id": episode_id, "created_at": created,
            "user_id": rng.choice([min(users), rng.choice(users)]),
            "queue": "evaluate", "status": "succeeded", "total": 40,
            "allowed_seconds": 600, "model_version_id": version_id, "benchmark": "mixed",
            "classes": ["a", "b"], "warnings": [], "stored_bytes": 0,
            "request_digest": episode_id, "images_digest": episode_id,
            "model": model, "day": created.toordinal(),
            "ways": rng.randint(2, 10), "shots": rng.choice([1, 3, 5, 10]),
            "percentile": round(100 * hardness, 1), "loss": 1.5 * hardness**2,
            "accuracy": rng.choice([None, 1 - hardness * rng.random()]),
            "forecast": 1 - hardness / 2,
        })  # fmt: skip
    with backend.db.write() as session:
        for table in (JobRow, EpisodeRow, ScoreRow):
            session.execute(insert(table), rows)
        if session.get_bind().dialect.name == "postgresql":
            session.execute(text("ANALYZE"))  # As autovacuum would have, over a year.


def main(folder: Path) -> None:
    settings = Settings(data_dir=folder, broker_url="redis://127.0.0.1:1")  # No job is sent.
    backend = open_backend(settings)
    app = create_app(backend, CeleryDispatcher(settings), ADMIN_KEY)
    keys = [create_key(backend, f"user-{n}", admin=False).key for n in range(USERS)]
    fill(backend)
    month = (now() - timedelta(days=30)).date()
    with running(app, listen("127.0.0.1", 0)) as server:
        for who, key, query in (
            ("An admin", ADMIN_KEY, ""),
            ("An admin", ADMIN_KEY, "?model=conv4-r2d2"),
            ("An admin", ADMIN_KEY, "?shape=5x5"),
            ("An admin", ADMIN_KEY, f"?since={month}"),
            ("An admin", ADMIN_KEY, "?since=2000-01-01"),
            ("A user with half", keys[0], ""),
            ("A user with 1%", keys[1], ""),
        ):
            with httpx.Client(base_url=server.url, trust_env=False) as http:
                http.get("/sign-in", params={"key": key})
                seconds = []
                for _ in range(REPEATS):
                    started = time.perf_counter()
                    http.get(f"/hardness{query}").raise_for_status()
                    seconds.append(time.perf_counter() - started)
            print(f"{1000 * statistics.median(seconds):5.0f} ms  {who} {query}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
