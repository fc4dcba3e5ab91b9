"""How far the default model's probabilities move when another runtime embeds the images.

    python -m benchmarks.runtime_drift DATA [RUNTIME ...]

The reference is eager float32. Each figure is given for the order of the support in format 1,
which the embeddings' last bits decide, and for that of newer models, which they do not.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.domains import open_field_domain
from hardshot_models import Predictor, load_image
from hardshot_models.embedding.embedder import Embedded
from hardshot_models.runtimes import REFERENCE
from hardshot_models.spec.card import FIRST_DEFAULT_MODEL, FORMAT_VERSION, open_model

DOMAINS = ("flowers", "leather-defects")
WAYS = 5
IMAGES_PER_CLASS = 10
EPISODES = 20

Classes = dict[str, list[Embedded]]


def main(data: str, *runtimes: str) -> None:
    card, read = open_model(FIRST_DEFAULT_MODEL)
    reference = _embed(Path(data), REFERENCE)
    for runtime in runtimes or ("openvino-float32",):
        embedded = _embed(Path(data), runtime)
        for version, shots in ((1, 1), (1, 5), (FORMAT_VERSION, 5)):
            ordered = card.model_copy(update={"format_version": version})
            predictor = Predictor(ordered, read, torch.device("cpu"))
            one, other = (_solve(predictor, each, shots) for each in (reference, embedded))
            moved = np.abs(one - other).max(axis=-1)
            print(
                f"{runtime}, {shots}-shot, in the order of format {version}: at most "
                f"{moved.max():.5f}; {np.mean(moved > 0.01):.0%} of queries by over 0.01; "
                f"{np.mean(one.argmax(-1) != other.argmax(-1)):.1%} of labels change"
            )


def _embed(data: Path, runtime: str) -> list[Classes]:
    embed, domains = Predictor.load(FIRST_DEFAULT_MODEL, runtime=runtime).embed, []
    for name in DOMAINS:
        classes = list(open_field_domain(data, name).part("test", IMAGES_PER_CLASS).items())[:WAYS]
        domains.append(
            {
                c: embed([load_image(f.read_bytes(), embed.image_size) for f in files])
                for c, files in classes
            }
        )
    return domains


def _solve(predictor: Predictor, domains: list[Classes], shots: int) -> np.ndarray:
    """The probabilities (queries, classes) of seeded episodes."""
    rng, rows = np.random.default_rng(0), []
    for classes in domains * EPISODES:
        order = rng.permutation(IMAGES_PER_CLASS)
        fitted = predictor.fit({c: [each[n] for n in order[:shots]] for c, each in classes.items()})
        queries = [each[n] for each in classes.values() for n in order[shots:]]
        rows += [list(each.probabilities.values()) for each in fitted.predict(queries)]
    return np.array(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
