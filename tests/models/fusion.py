"""A tiny fusion model on untrained encoders, made by the library's own trainer and packager."""

import dataclasses
import os
import string
from unittest import mock

import numpy as np
import torch
from tokenizers import Tokenizer, models, processors

from hardshot_models import get_recipe, open_dataset
from hardshot_models.data.loading import Loader
from hardshot_models.encoders.backbones.pretrained import at_half_size, describe_pretrained
from hardshot_models.network import FewShotNetwork
from hardshot_models.spec.card import LIGHTER_MODEL, Architecture, open_model
from hardshot_models.training import packaging
from hardshot_models.training.packaging import fit_assessor
from hardshot_models.training.run import phase_of
from hardshot_models.training.trainer import Trainer, seeded
from harness.images import encode
from tests.models.encoders import SIZE, VIT, save_encoder

TOKENS = ["<pad>", "<eos>", "<unk>", *string.printable]
TEXT = {
    "vocab_size": len(TOKENS), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2,
    "intermediate_size": 16, "max_position_embeddings": 40, "pad_token_id": 0, "eos_token_id": 1,
    "bos_token_id": None,
}  # fmt: skip
EASY, HARD = 0.12, 2.5
"""How far a photo is from the others of its class."""


def photos(name, seeds, spread=HARD):
    """Blocks of colour, which vary about those of the class."""
    usual = np.random.default_rng(list(name.encode())).uniform(-1, 1, (4, 4, 3))
    own = (
        np.random.default_rng([seed, *name.encode()]).uniform(-1, 1, (4, 4, 3)) for seed in seeds
    )
    blocks = (128 + 120 * (usual + spread * each) / (1 + spread) for each in own)
    return [encode(np.kron(each, np.ones((8, 8, 1))).astype(np.uint8)) for each in blocks]


KINDS = ["cat", "dog", "owl"]
QUERIES = [
    photo
    for kind in KINDS
    for spread in (EASY, HARD)
    for photo in photos(kind, range(50, 55), spread)
]


def support(spread=1.2, shots=4):
    return {kind: photos(kind, range(shots), spread) for kind in KINDS}


PROMISING = support(0.3, 2)
"""Not so easy that it shows every query to be safe at `standard`, but most are."""


def chances(predictions):
    return np.array([[each.probabilities[kind] for kind in KINDS] for each in predictions])


def write_classes(folder, names, spread, count=12):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number, photo in enumerate(photos(name, range(count), spread)):
            (folder / name / f"{number}.png").write_bytes(photo)
    return folder


def save_image_and_text_encoder(folder):
    save_encoder(folder, "SiglipModel", {"vision_config": VIT, "text_config": TEXT})
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))


def _borrow_or_fit(model, stage, pool, episodes, out, progress):
    """So few episodes would not teach the first stage's assessor which tasks are easy."""
    if stage == "thorough":
        return fit_assessor(model, stage, pool, episodes, out, progress)
    card, read = open_model(LIGHTER_MODEL)
    packaging.store(out, card.assessor.file.name, read(card.assessor.file))
    return card.assessor


@mock.patch.object(packaging, "EPISODES", 10)
@mock.patch.dict(os.environ, HARDSHOT_RUNTIME="torch-float32")
def make_fusion_model(folder):
    """Returns the model's folder. Its encoders are in `first` and `second` beside it."""
    save_encoder(folder / "first")
    save_image_and_text_encoder(folder / "second")
    first, _ = describe_pretrained(str(folder / "first"), outputs=["last.class", "1.mean", "1.std"])
    second, _ = describe_pretrained(
        str(folder / "second"), outputs=["last.pooler", "1.max", "1.min", "1.mean"]
    )
    architecture = Architecture(
        backbone="pretrained", learner="r2d2", image_size=SIZE, pretrained=first, second=second,
        adaptive=True, quick=at_half_size(first, SIZE),
    )  # fmt: skip
    datasets = []
    for name, spread in {"near": EASY, "between": 1, "far": HARD}.items():
        dataset = open_dataset(
            write_classes(folder / name, [f"{name} {n}" for n in range(4)], spread), "all"
        )
        every = dict.fromkeys(("train", "val"), dataset.split.test)
        datasets.append(dataclasses.replace(dataset, split=dataset.split.model_copy(update=every)))
    with seeded(0, torch.device("cpu")):
        loader = Loader(FewShotNetwork(architecture), datasets)
    recipe = get_recipe("adaptive", epochs=1, steps_per_epoch=5, validation_episodes=12)
    trainer = Trainer(loader.model, loader.trainable("train"), loader.trainable("val"), recipe, 0)
    trainer.start_adapter()
    trainer.start_head()
    for _ in trainer.steps():
        pass
    with mock.patch.object(packaging, "fit_assessor", _borrow_or_fit):
        packaging.package(loader, folder / "fused", [phase_of(trainer)], simulated_episodes=150)
    return folder / "fused"
