"""Banks: an encoder's embeddings of a domain's test classes, from which references are drawn."""

from collections.abc import Mapping

import safetensors.torch
import torch

from hardshot_models.data.episodes import Pool
from hardshot_models.model import serialise

IMAGES_PER_CLASS = 100


def write_bank(embeddings: Pool, domain: str) -> bytes:
    classes = [rows[:IMAGES_PER_CLASS] for rows in embeddings.domains[domain]]
    kept = torch.cat([embeddings.items[rows.start : rows.stop] for rows in classes])
    return serialise(
        {"embeddings": kept.half(), "class_sizes": torch.tensor([len(rows) for rows in classes])}
    )


def read_banks(banks: Mapping[str, bytes]) -> Pool:
    """One pool of the embeddings in these banks, given by domain."""
    loaded = {domain: safetensors.torch.load(content) for domain, content in banks.items()}
    return Pool.of(
        torch.cat([bank["embeddings"] for bank in loaded.values()]).float(),
        {domain: bank["class_sizes"].tolist() for domain, bank in loaded.items()},
    )
