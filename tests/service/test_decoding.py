import io
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from hardshot.storage.blobs import thumbnail_key
from hardshot_models import load_image
from hardshot_models.images import decodes_reduced
from hardshot_worker.attempt import Attempt
from hardshot_worker.embedding.decoding import decoded
from harness.images import encode, pattern


@pytest.mark.parametrize(("threads", "batch_size"), [(1, 1), (3, 1), (3, 32)])
def test_each_key_gets_its_own_pixels_or_fault_on_any_number_of_threads(
    backend, monkeypatch, threads, batch_size
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    sound = {f"sound-{n}": pattern(n % 5, n) for n in range(40)}
    files = {"empty": b"", **sound, "page": b"<html>"}
    for key, content in files.items():
        backend.blobs.put(key, io.BytesIO(content))
    attempt = Attempt(backend, None, threading.Event())
    embedder, faults = SimpleNamespace(image_size=32, batch_size=batch_size), {}

    batches = list(decoded(attempt, embedder, list(files), faults))

    assert max(map(len, batches)) <= batch_size
    assert [key for batch in batches for key in batch] == list(sound)
    for key, pixels in (item for batch in batches for item in batch.items()):
        np.testing.assert_array_equal(pixels, load_image(sound[key], 32))
        assert backend.blobs.read(thumbnail_key(key)).startswith(b"\xff\xd8")
    assert {key: str(fault) for key, fault in faults.items()} == {
        "empty": "is empty",
        "page": "is a web page, not an image",
    }


def test_only_a_baseline_jpeg_is_decoded_beside_others():
    image = Image.new("RGB", (8, 8))
    files = [encode(image, "JPEG"), encode(image, "JPEG", progressive=True), encode(image), b""]
    assert [decodes_reduced(io.BytesIO(each)) for each in files] == [True, False, False, False]
