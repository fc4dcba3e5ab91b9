import json

import pytest
import torch
import transformers

from hardshot_models import open_dataset
from harness.images import write_classes


@pytest.fixture(autouse=True)
def _seeded():
    """New layers and random inputs are the same in every run, whichever test came before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    """Twenty classes of 24 images, split 10, 5 and 5."""
    return open_dataset(write_classes(tmp_path_factory.mktemp("data") / "patterns", 20, 24))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A Hugging Face model folder with a small, untrained vision transformer."""
    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16,
        image_size=32, patch_size=8,
    )  # fmt: skip
    transformers.ViTModel(config).save_pretrained(folder := tmp_path_factory.mktemp("encoder"))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3}))
    return folder
