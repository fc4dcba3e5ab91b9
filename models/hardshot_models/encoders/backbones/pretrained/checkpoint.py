"""A pretrained encoder's files: finding them, and reading them with transformers."""

import contextlib
import functools
import hashlib
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import errors, hf_hub_download
from huggingface_hub.utils.tqdm import are_progress_bars_disabled, enable_progress_bars
from PIL import Image
from safetensors import SafetensorError
from tqdm import tqdm

from hardshot_models.spec.errors import DownloadError, EncoderUnavailableError
from hardshot_models.spec.progress import ProgressCallback

_CONFIG = "config.json"
_PROCESSOR = "preprocessor_config.json"
_WEIGHTS = "model.safetensors"
_TOKENIZER = "tokenizer.json"
_PADDING = "<pad>"
_SHARD_INDEX = "model.safetensors.index.json"
_NEEDS = f"It needs {_CONFIG}, {_PROCESSOR}, and {_WEIGHTS} or its shards."

_CHUNK_BYTES = 2**20
_FLAT_IMAGE_SIZE = (224, 224)
_DECIMALS = 5


@dataclass(frozen=True)
class Processing:
    """What an encoder's image processor does, for values from 0 to 1."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Checkpoint:
    source: str
    revision: str | None
    folder: Path
    weights: list[Path]

    @classmethod
    def locate(
        cls,
        source: str,
        revision: str | None,
        progress: ProgressCallback | None = None,
        *,
        text: bool = False,
    ) -> Self:
        """Find the files in a folder's absolute path, or on the Hub. A cached revision needs no
        network. With `text`, they include its tokenizer.

        A download reports its bytes to `progress`, or else shows the Hub's own bar.
        """
        with _reading(source):
            if Path(source).is_absolute():
                find: Callable[[str], Path] = functools.partial(_in_folder, Path(source))
            else:
                revision = _from_hub(source, revision, _CONFIG).parent.name
                find = functools.partial(_from_hub, source, revision, progress=progress)
            weights = _find_weights(find)
            find(_PROCESSOR)
            if text:
                find(_TOKENIZER)
            return cls(source, revision, find(_CONFIG).parent, weights)

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for path in self.weights:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    digest.update(chunk)
        return digest.hexdigest()

    def config_sha256(self) -> str:
        """A hash of the configuration's values, whatever their order and line ends."""
        with _reading(self.source):
            values = json.loads((self.folder / _CONFIG).read_bytes())
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()

    def processor_settings(self) -> dict[str, Any]:
        with _reading(self.source):
            return dict(json.loads((self.folder / _PROCESSOR).read_bytes()))

    def processing(self) -> Processing:
        """Found by running the processor on flat colours, so that every setting of it counts."""
        colours = [
            Image.new("RGB", _FLAT_IMAGE_SIZE, name) for name in ("black", "red", "lime", "blue")
        ]
        with _reading(self.source):
            processor = _transformers().AutoImageProcessor.from_pretrained(
                self.folder, trust_remote_code=False
            )
            values = processor(colours, return_tensors="pt")["pixel_values"].double()
        if values.ndim == 4:
            black, *primaries = values.mean(dim=(2, 3))
            gains = torch.stack(primaries) - black
            if gains.allclose(gains.diagonal().diag(), atol=10**-_DECIMALS):
                std = 1 / gains.diagonal()
                return Processing(values.shape[-1], _rounded(-black * std), _rounded(std))
        raise EncoderUnavailableError(
            f"The image processor of the encoder {self.source} does more than resize an image and "
            "normalise each channel, which is not supported. Choose another encoder."
        )

    def config(self) -> Any:
        """The model's configuration, or that of its image half."""
        with _reading(self.source):
            config = _transformers().AutoConfig.from_pretrained(
                self.folder, trust_remote_code=False
            )
        return getattr(config, "vision_config", config)

    def module(self) -> tuple[Any, set[str]]:
        """The model, or its image half, and the names of the weights that its files lack."""
        with _reading(self.source):
            module, loading = _transformers().AutoModel.from_pretrained(
                self.folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        lacking = {*loading["missing_keys"], *(name for name, *_ in loading["mismatched_keys"])}
        if hasattr(module, "vision_model"):
            module, half = module.vision_model, "vision_model."
            lacking = {name.removeprefix(half) for name in lacking if name.startswith(half)}
        return module.eval().requires_grad_(False), lacking

    def text_module(self) -> Any:
        """The text half of a SigLIP model. Only the weights that it uses are read from the disk."""
        with _reading(self.source):
            return _transformers().SiglipTextModel.from_pretrained(
                self.folder, use_safetensors=True, dtype=torch.float32
            )

    def tokenizer(self) -> Any:
        with _reading(self.source):
            return _transformers().PreTrainedTokenizerFast(
                tokenizer_file=str(self.folder / _TOKENIZER), pad_token=_PADDING
            )


def _transformers() -> Any:
    # Importing it takes seconds, which convolutional models and compiled encoders need not pay.
    import transformers  # noqa: PLC0415

    downloads_shown = not are_progress_bars_disabled()
    transformers.logging.disable_progress_bar()  # Its own, and the Hub's with it.
    if downloads_shown:
        enable_progress_bars()
    transformers.logging.set_verbosity_error()
    return transformers


def _rounded(values: torch.Tensor) -> tuple[float, ...]:
    return tuple(round(value, _DECIMALS) + 0.0 for value in values.tolist())  # Never -0.0.


def _find_weights(find: Callable[[str], Path]) -> list[Path]:
    # Offline, the Hub's client cannot tell a file that does not exist from one that is not cached.
    absent = (FileNotFoundError, EncoderUnavailableError)
    try:
        return [find(_WEIGHTS)]
    except absent as no_single_file:
        try:
            index = json.loads(find(_SHARD_INDEX).read_bytes())
        except absent:
            raise no_single_file from None
    return [find(name) for name in sorted(set(index["weight_map"].values()))]


def _in_folder(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise FileNotFoundError(f"{name} is missing")
    return folder / name


def _from_hub(
    source: str, revision: str | None, name: str, progress: ProgressCallback | None = None
) -> Path:
    try:
        bar = _bar_for(progress) if progress else None
        return Path(hf_hub_download(source, name, revision=revision, tqdm_class=bar))
    except errors.RemoteEntryNotFoundError:
        raise FileNotFoundError(f"{name} is missing") from None
    except Exception as error:  # The Hub's client passes on its HTTP library's errors too.
        raise DownloadError(f"The encoder {source} {_refusal(error)}") from error


def _bar_for(progress: ProgressCallback) -> Any:
    class Bar(tqdm):  # type: ignore[misc]
        def display(self, *_: object, **__: object) -> None:
            if self.total:
                progress(self.desc, self.n, self.total)

    return functools.partial(Bar, file=io.StringIO())


def _refusal(error: Exception) -> str:
    match error:
        case errors.GatedRepoError():
            return "is gated. Accept its terms on huggingface.co, and set HF_TOKEN."
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                "is neither a folder nor a model on huggingface.co. Check its name, or set "
                "HF_TOKEN if it is private."
            )
        case errors.RevisionNotFoundError():
            return "no longer has the revision that this model was trained on."
    return (
        "could not be downloaded from huggingface.co. Check the connection, or use a model that "
        "needs no download: conv4-protonet, conv4-r2d2 or conv4-metaoptnet. "
        f"The cause: {_first_line(error.__cause__ or error)}"
    )


@contextlib.contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, ImportError, SafetensorError) as error:
        raise EncoderUnavailableError(
            f"The encoder {source} cannot be loaded ({_first_line(error)}). {_NEEDS}"
        ) from error


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
