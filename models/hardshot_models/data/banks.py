"""Banks: an encoder's embeddings of a domain's test classes, to draw benchmark episodes from.

A bank holds them in half precision. A compact one, for the long embeddings of an adaptive model,
holds fewer images, and quantises each dimension to four bits around its mean. A fusion model's also
has its classes' names, and may be in several files, so that it shares its encoders' own banks.
The embeddings of a `quick` stage are in a file of their own, which is read only on request.
"""

from collections.abc import Mapping, Sequence

import safetensors.torch
import torch
from torch import Tensor

from hardshot_models.data.episodes import Pool
from hardshot_models.heads.base import nested, part_of
from hardshot_models.network import serialise

IMAGES_PER_CLASS = 100
COMPACT_IMAGES_PER_CLASS = 25
_LEVELS = 16
_STEP = 0.38  # In standard deviations. Rounding then adds about 1% to the variance.
_LEAST_STEP = 1e-4


def write_bank(embeddings: Pool, domain: str, *, compact: bool = False) -> bytes:
    return serialise(_tensors(embeddings, domain, compact=compact))


def write_quick_bank(embeddings: Pool, domain: str) -> bytes:
    """A compact bank's file that holds the `quick` stage's embeddings of its images."""
    return serialise(nested(quick=_tensors(embeddings, domain, compact=True)))


def _tensors(embeddings: Pool, domain: str, *, compact: bool) -> dict[str, Tensor]:
    most = COMPACT_IMAGES_PER_CLASS if compact else IMAGES_PER_CLASS
    classes = [rows[:most] for rows in embeddings.domains[domain]]
    embedded = torch.cat([embeddings.items[rows.start : rows.stop] for rows in classes])
    tensors = _packed(embedded) if compact else {"embeddings": embedded.half()}
    if embeddings.names is not None:
        tensors["names"] = embeddings.names[[rows.start for rows in classes]].half()
    return tensors | {"class_sizes": torch.tensor([len(rows) for rows in classes])}


def write_names(names: Tensor) -> bytes:
    """A bank's file that holds only the names of its classes."""
    return serialise({"names": names.half()})


def read_banks(banks: Mapping[str, bytes | Sequence[bytes]], *, quick: bool = False) -> Pool:
    """One pool of the embeddings in these banks, each given by domain as one file or several.
    With `quick`, they are those of that stage."""
    items, sizes, names = [], {}, []
    for domain, bank in banks.items():
        files = [
            safetensors.torch.load(each) for each in ([bank] if isinstance(bank, bytes) else bank)
        ]
        if quick:
            files = [own for each in files if (own := part_of(each, "quick"))]
        items.append(torch.cat([_embeddings(each) for each in files if "class_sizes" in each], 1))
        sizes[domain] = files[0]["class_sizes"].tolist()
        names += [each["names"] for each in files if "names" in each]
    pool = Pool.of(torch.cat(items), sizes)
    return pool.named(torch.cat(names).float()) if names else pool


def class_sizes(first_file: bytes) -> list[int]:
    """How many images a bank has of each class."""
    return list(safetensors.torch.load(first_file)["class_sizes"].tolist())


def _packed(embeddings: Tensor) -> dict[str, Tensor]:
    step = (_STEP * embeddings.std(dim=0, correction=0)).clamp_min(_LEAST_STEP).half()
    lowest = embeddings.mean(dim=0) - (_LEVELS - 1) / 2 * step.float()
    codes = ((embeddings - lowest) / step).round().clamp(0, _LEVELS - 1).to(torch.uint8)
    pairs = torch.nn.functional.pad(codes, (0, codes.shape[1] % 2)).unflatten(1, (-1, 2))
    return {"codes": pairs[..., 0] * _LEVELS + pairs[..., 1], "lowest": lowest, "step": step}


def _embeddings(bank: Mapping[str, Tensor]) -> Tensor:
    if "codes" not in bank:
        return bank["embeddings"].float()
    codes = torch.stack([bank["codes"] // _LEVELS, bank["codes"] % _LEVELS], dim=-1).flatten(1)
    return codes[:, : len(bank["step"])].float().mul_(bank["step"]).add_(bank["lowest"])
