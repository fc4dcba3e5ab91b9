"""Embedding labelled images that the cache lacks, without holding up a predict worker.

The job that learns them caches them. So they are missing only after an upgrade has retired their
embeddings, or on a worker that has fallen back to another runtime.
"""

import threading
from collections.abc import Collection
from concurrent.futures import Future

from hardshot.errors import UnavailableError
from hardshot_models.encoders.cache import Decode, EmbeddingStore, embed_cached
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features

_MOST_WITHIN_A_REQUEST = 50


class Backfill:
    """Embeds one classifier's images at a time in the background, and refuses its requests
    meanwhile. Threads may share it."""

    def __init__(self, store: EmbeddingStore) -> None:
        self._store, self._outcome = store, Future[None]()
        self._outcome.set_result(None)
        self._digest, self._keys, self._lock = "", set[str](), threading.Lock()

    def embed(self, encoder: Encoder, keys: Collection[str], read: Decode) -> dict[str, Features]:
        """As `embed_cached`, but raises an UnavailableError while many images are missing."""
        digest = encoder.digest  # It may start a runtime, for which no other thread should wait.
        with self._lock:
            if digest == self._digest and not self._keys.isdisjoint(keys):
                if not self._outcome.done():
                    raise _not_ready()
                embedded, self._keys = self._keys, set()
                if embedded.issubset(keys):  # Or else an image's deletion may be what ended it.
                    self._outcome.result()  # Raises what did, such as a damaged image.
        cached = embed_cached(encoder, self._store, keys, lambda _: None)
        missing = [key for key in keys if key not in cached]
        if len(missing) <= _MOST_WITHIN_A_REQUEST:
            return cached | embed_cached(encoder, self._store, missing, read)
        with self._lock:
            if not self._outcome.done():
                raise _not_ready()
            self._digest, self._keys, self._outcome = digest, set(missing), Future()
        # A pool's thread would keep a stopping worker alive until the last image.
        threading.Thread(target=self._run, args=(encoder, missing, read), daemon=True).start()
        raise _not_ready()

    def _run(self, encoder: Encoder, keys: list[str], read: Decode) -> None:
        try:
            embed_cached(encoder, self._store, keys, read)
        except Exception as error:
            self._outcome.set_exception(error)
        else:
            self._outcome.set_result(None)


def _not_ready() -> UnavailableError:
    detail = "The worker is embedding this classifier's labelled images again. Try again shortly."
    return UnavailableError("predict_busy", detail)
