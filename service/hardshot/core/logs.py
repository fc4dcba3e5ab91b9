"""Log output, set up alike in every process."""

import logging
import os


def configure_logging(level: int = logging.INFO) -> None:
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for chatty in ("alembic", "celery.app.trace", "celery.worker.strategy", "httpx", "httpx2"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # The Hub's client sets its own level, and logs each retry twice. Our error gives the cause.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("uvicorn.access").addFilter(_hide_keys)


def _hide_keys(record: logging.LogRecord) -> bool:
    """The sign-in link carries a key in its query."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            arg.partition("key=")[0] + "key=…" if isinstance(arg, str) and "key=" in arg else arg
            for arg in record.args
        )
    return True
