"""Do the findings notice near copies, and corrupted support?

    python -m benchmarks.corrupted_images DATA [--model NAME] [--episodes N]

DATA is the folder that scripts/ship.sh reads. Episodes are 5-way 5-shot with 15 unlabelled queries
a class. Neither finding is fitted, so the shipped model is used as it is.
"""

import argparse
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.domains import open_domains
from benchmarks.trials import WAYS, Task, unlabelled
from hardshot_models import Predictor, load_image, load_model
from hardshot_models.data.loading import Loader
from hardshot_models.embedding.embedder import Embedded, fingerprint
from hardshot_models.inference.examples import Example
from hardshot_models.spec.card import DEFAULT_MODEL

Transform = Callable[[Image.Image], Image.Image]


def recompressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def noisy(image: Image.Image) -> Image.Image:
    pixels = np.random.default_rng(0).normal(np.asarray(image), 60)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


COPIES: dict[str, Transform] = {
    "recompressed": recompressed,
    "resized": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.85),
}
CORRUPTIONS: dict[str, Transform] = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(image.width / 30)),
    "noisy": noisy,
}


def changed(predictor: Predictor, example: Example, change: Transform) -> Example:
    change(Image.open(example.file).convert("RGB")).save(file := io.BytesIO(), "PNG")
    pixels = load_image(file.getvalue(), predictor.card.architecture.image_size)
    return replace(example, file=f"changed {example.file}", embedded=predictor.embed([pixels])[0])


def noticed(predictor: Predictor, task: Task) -> list[bool]:
    def names(copy: Example) -> bool:
        findings = predictor.solve(task.support, unlabelled([*task.queries, copy])).findings
        return any(f.kind == "duplicate" and copy.file in f.files for f in findings)

    def kinds(support: list[Example], kind: str) -> bool:
        findings = predictor.solve(support, unlabelled(task.queries)).findings
        return any(finding.kind == kind for finding in findings)

    first, found = task.support[0], []
    for change in COPIES.values():
        found.append(names(changed(predictor, first, change)))
    for change in CORRUPTIONS.values():
        support = [
            changed(predictor, i, change) if i.label == first.label else i for i in task.support
        ]
        found.append(kinds(support, "support_query_mismatch"))
    blurred = [changed(predictor, image, CORRUPTIONS["blurred"]) for image in task.support]
    found.append(kinds(blurred, "support_query_mismatch"))
    return [*found, kinds(task.support, "duplicate"), kinds(task.support, "support_query_mismatch")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--episodes", type=int, default=10)
    options = parser.parse_args()
    predictor, model = Predictor.load(options.model), load_model(options.model)
    size = predictor.card.architecture.image_size
    print("Episodes with the finding, in %. A copy that is", *COPIES, sep=", ")
    print("one class", *CORRUPTIONS, "all blurred; untouched: duplicate, mismatch", sep=", ")
    for dataset in open_domains(options.data):
        rows = iter(Loader(model, [dataset]).embeddings("test", 20).items.numpy())
        classes = [
            [
                Example(
                    str(path),
                    Embedded(next(rows), fingerprint(load_image(path.read_bytes(), size))),
                    name,
                )
                for path in paths
            ]
            for name, paths in dataset.part("test", 20).items()
        ]
        rng = np.random.default_rng(0)
        found = [
            noticed(predictor, Task.draw(classes, WAYS, 5, rng)) for _ in range(options.episodes)
        ]
        print(
            f"{dataset.name:14}",
            *(f"{share:4.0f}" for share in 100 * np.mean(found, axis=0)),
            flush=True,
        )


if __name__ == "__main__":
    main()
