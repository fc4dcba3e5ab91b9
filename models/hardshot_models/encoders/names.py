"""Classes' names, embedded by the text half of an image and text encoder."""

import contextlib
import functools
import gc
import hashlib
import os
import re
import threading
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.encoders.backbones.pretrained.checkpoint import Checkpoint
from hardshot_models.encoders.cache import STORED_FLOAT
from hardshot_models.spec.card import Pretrained
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.name_cache import names_folder

_PROMPT = "this is a photo of {}."
_WORD_BREAKS = re.compile(r"[\s_.-]+|(?<=[a-z])(?=[A-Z][a-z])")
_NAMES_AT_ONCE = 16
_ONE_TEXT_ENCODER = threading.Lock()


def prompt(name: str) -> str:
    """The caption that stands for a class: `rolled-in_scale` and `RolledInScale` read alike."""
    words = _WORD_BREAKS.sub(" ", unicodedata.normalize("NFKC", name))
    return _PROMPT.format(words.strip().lower())


def embed_names(pretrained: Pretrained, names: Sequence[str]) -> Tensor:
    """(names, width), each of length one. A name is embedded once and then read from the cache
    folder. The text encoder is loaded only for new ones, and is not kept."""
    paths = {caption: _path(pretrained, caption) for caption in map(prompt, names)}
    vectors = _read(paths)
    if len(vectors) < len(paths):
        with _ONE_TEXT_ENCODER:
            vectors = _read(paths)  # Another thread may have embedded them meanwhile.
            vectors |= _embed_new(pretrained, {c: p for c, p in paths.items() if c not in vectors})
    return torch.from_numpy(np.stack([vectors[prompt(name)] for name in names]))


def release_tokenizer() -> None:
    """Free its 400 MB. The next new names then wait a second longer."""
    if _tokenizer.cache_info().currsize:
        _tokenizer.cache_clear()
        gc.collect()


def _path(pretrained: Pretrained, caption: str) -> Path:
    key = hashlib.sha256(ascii([pretrained.sha256, caption]).encode()).hexdigest()
    return names_folder() / key[:2] / key


def _read(paths: Mapping[str, Path]) -> dict[str, np.ndarray]:
    """The cached vectors by caption, without any that is missing or damaged."""
    vectors = {}
    for caption, path in paths.items():
        with contextlib.suppress(OSError, ValueError):
            vector = np.frombuffer(path.read_bytes(), STORED_FLOAT)
            if np.isclose(np.linalg.norm(vector), 1):
                vectors[caption] = vector
                os.utime(path)  # Marks it as in use.
    return vectors


def _embed_new(pretrained: Pretrained, paths: Mapping[str, Path]) -> dict[str, np.ndarray]:
    if not paths:
        return {}
    rows = _embed(pretrained, list(paths)).numpy().astype(STORED_FLOAT)
    with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
        for path, row in zip(paths.values(), rows, strict=True):
            write_atomically(path, row.tobytes())
    return dict(zip(paths, rows, strict=True))


@torch.no_grad()
def _embed(pretrained: Pretrained, captions: list[str]) -> Tensor:
    model = Checkpoint.locate(pretrained.source, pretrained.revision).text_module()
    # SigLIP was trained on padded captions, and reads the last position.
    length = model.config.max_position_embeddings
    tokens = _tokenizer(pretrained)(
        captions, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
    )
    batches = tokens["input_ids"].split(_NAMES_AT_ONCE)
    return functional.normalize(torch.cat([model(each).pooler_output for each in batches]), dim=1)


@functools.lru_cache(maxsize=1)
def _tokenizer(pretrained: Pretrained) -> Any:
    return Checkpoint.locate(pretrained.source, pretrained.revision, text=True).tokenizer()
