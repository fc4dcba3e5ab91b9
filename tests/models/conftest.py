import pytest
import torch

from hardshot_models import open_dataset
from harness.images import write_classes
from tests.models.encoders import save_encoder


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
    save_encoder(folder := tmp_path_factory.mktemp("encoder"))
    return folder
