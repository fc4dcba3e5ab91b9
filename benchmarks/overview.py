"""How long the hardness overview and the list of episodes take at 100,000 episodes.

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
from hardshot.db.scores import ScoreRow, folded_title, microseconds
from hardshot.db.tables import EpisodeRow, JobRow, ModelVersionRow, UserRow, new_id, now
from hardshot.jobs.dispatch import CeleryDispatcher
from hardshot.settings import Settings
from hardshot.storage.backend import Backend, open_backend

EPISODES = 100_000
USERS = 50
DAYS = 365
REPEATS = 11
NAMES = ("Bolts", "Cables", "Leaves", "Welds")
ADMIN_KEY = new_id()


def fill(backend: Backend) -> None:
    """The first user has half of the episodes. One in 50 has failed, and one in 10 is revised."""
    rng, rows = random.Random(0), []
    with backend.db.read() as session:
        users = session.scalars(select(UserRow.id).where(UserRow.name != "admin")).all()
        models = session.execute(select(ModelVersionRow.id, ModelVersionRow.name)).all()
    for n in range(EPISODES):
        (version_id, model), hardness = rng.choice(models), rng.random()
        episode_id, created = new_id(), now() - timedelta(days=DAYS * (1 - n / EPISODES))
        name, failed = f"{rng.choice(NAMES)} {n}", n % 50 == 0
        rows.append({
            "name": name, "title": folded_title(name, episode_id), "superseded": n % 10 == 1,
            "id": episode_id, "episode_id": episode_id, "created_at": created,
            "user_id": rng.choice([min(users), rng.choice(users)]),
            "queue": "evaluate", "status": "failed" if failed else "succeeded", "total": 40,
            "allowed_seconds": 600, "model_version_id": version_id, "benchmark": "mixed",
            "classes": ["a", "b"], "warnings": [], "stored_bytes": 0,
            "request_digest": episode_id, "images_digest": episode_id,
            "model": model, "version": 1, "uploaded": microseconds(created),
            "ways": rng.randint(2, 10), "shots": rng.choice([1, 3, 5, 10]),
            "percentile": round(100 * hardness, 1), "loss": 1.5 * hardness**2,
            "accuracy": rng.choice([None, 1 - hardness * rng.random()]),
            "forecast": 1 - hardness / 2,
        })  # fmt: skip
    with backend.db.write() as session:
        for table in (JobRow, EpisodeRow):
            session.execute(insert(table), rows)
        scores = insert(ScoreRow).execution_options(render_nulls=True)  # In one batch.
        session.execute(scores, [row for row in rows if row["status"] == "succeeded"])
        if session.get_bind().dialect.name == "postgresql":
            session.execute(text("ANALYZE"))  # As autovacuum would have, over a year.


def main(folder: Path) -> None:
    settings = Settings(data_dir=folder, broker_url="redis://127.0.0.1:1")  # No job is sent.
    backend = open_backend(settings)
    app = create_app(backend, CeleryDispatcher(settings), ADMIN_KEY)
    keys = [create_key(backend, f"user-{n}", admin=False).key for n in range(USERS)]
    fill(backend)
    month = (now() - timedelta(days=30)).date()
    with running(app, listen("127.0.0.1", 0), settings) as server:
        for who, key, path in (
            ("An admin", ADMIN_KEY, "/hardness"),
            ("An admin", ADMIN_KEY, "/hardness?model=conv4-r2d2"),
            ("An admin", ADMIN_KEY, "/hardness?shape=5x5"),
            ("An admin", ADMIN_KEY, f"/hardness?since={month}"),
            ("An admin", ADMIN_KEY, "/hardness?since=2000-01-01"),
            ("A user with half", keys[0], "/hardness"),
            ("A user with 1%", keys[1], "/hardness"),
            ("An admin", ADMIN_KEY, "/hardness?name=welds"),
            ("An admin", ADMIN_KEY, "/?everyone=1"),
            ("An admin", ADMIN_KEY, "/?everyone=1&name=welds+99&sort=hardest"),
            ("An admin", ADMIN_KEY, "/?everyone=1&model=conv4-r2d2@1&min_percentile=70&sort=name"),
            ("An admin", ADMIN_KEY, "/?everyone=1&status=failed"),
            ("An admin", ADMIN_KEY, "/?everyone=1&sort=name&page=100"),
            ("A user with half", keys[0], "/?shape=5x5&sort=easiest"),
            ("A user with 1%", keys[1], "/"),
        ):
            with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
                http.get("/sign-in", params={"key": key})
                http.cookies.set("hardshot_zone", "Europe/Berlin")
                seconds, processor = [], time.process_time()
                for _ in range(REPEATS):
                    started = time.perf_counter()
                    http.get(path).raise_for_status()
                    seconds.append(time.perf_counter() - started)
            busy = 1000 * (time.process_time() - processor) / REPEATS
            print(
                f"{1000 * statistics.median(seconds):5.0f} ms {busy:5.0f} ms of CPU  {who} {path}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
