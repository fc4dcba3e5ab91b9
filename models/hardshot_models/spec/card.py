"""A model's card: what it is, how it was made, and the files that belong to it."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.errors import ModelFileError
from hardshot_models.spec.recipe import Recipe

FORMAT_VERSION = 3
CARD_FILE = "card.json"
SHIPPED = Path(__file__).parent.parent / "shipped"
DEFAULT_MODEL = "fusion-r2d2"
"""Of a service whose admins have chosen no other."""
LIGHTER_MODEL = "dinov2-adaptive-r2d2"
"""For those who cannot have the default's second encoder."""
RETIRED = {
    "dinov2-metaoptnet": "dinov2-adaptive-metaoptnet",
    "dinov2-protonet": "dinov2-adaptive-protonet",
    "dinov2-r2d2": "dinov2-adaptive-r2d2",
}
"""The models that were shipped up to release 0.2, each with its replacement."""
FIELD = "field"
"""The benchmark of all domains, most of them like those that users bring."""
MIXED = "mixed"
"""The benchmark of several domains."""
_NAME_CHARACTERS = 12

Part = Literal["train", "val", "test"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Readout(_Record):
    """How a pretrained encoder is configured and read: all but the weights of its embeddings."""

    config_sha256: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    outputs: tuple[str, ...]
    """An embedding is these named outputs, one after another."""
    int8_calibration: str | None
    """The SHA-256 of the calibration file, for a model that is meant to run in int8."""
    shrink: int = Field(default=1, ge=1, exclude_if=lambda shrink: shrink == 1)
    """The network sees the mean of each square of this many pixels a side."""


class Pretrained(_Record):
    """A frozen Hugging Face encoder, identified by the content of its weights."""

    source: str
    revision: str | None
    sha256: str
    dimension: int
    readout: Readout | None = Field(default=None, exclude_if=lambda readout: readout is None)
    """None in format 1, and in the models that were retrained from one of that format."""
    widths: tuple[int, ...] = Field(default=(), exclude_if=lambda widths: not widths)
    """Of the readout's outputs, unless they are all alike."""

    @property
    def tiles(self) -> bool:
        """Whether long frames are tiled for it. Those of format 1 were trained on squeezed ones."""
        return self.readout is not None

    def input_size(self, image_size: int) -> int:
        """The pixels a side that its network sees of a frame."""
        return image_size // self.readout.shrink if self.readout else image_size


class Architecture(_Record):
    backbone: str
    learner: str
    image_size: int
    pretrained: Pretrained | None = None
    adaptive: bool = Field(default=False, exclude_if=lambda adaptive: not adaptive)
    """Whether its head weighs the pretrained encoder's outputs anew for each support set."""
    site_maps: tuple[int, ...] = Field(default=(), exclude_if=lambda maps: not maps)
    """For each retraining on a site's own classes, how many there were."""
    second: Pretrained | None = Field(default=None, exclude_if=lambda second: second is None)
    """The image and text encoder that its `thorough` stage adds."""
    quick: Pretrained | None = Field(default=None, exclude_if=lambda quick: quick is None)
    """The first encoder on smaller images, for its `quick` stage. That stage has no weights of its
    own: it uses the adapter, the head and the assessor of `standard`."""

    @property
    def encoders(self) -> list[Pretrained]:
        """The pretrained ones that it is trained on, in the order of its stages."""
        return [each for each in (self.pretrained, self.second) if each]

    @property
    def stages(self) -> list[StageName]:
        return ["quick", *self.trained_stages] if self.quick else self.trained_stages

    @property
    def trained_stages(self) -> list[StageName]:
        """Those that have a head and an assessor of their own."""
        return ["standard", "thorough"] if self.second else ["standard"]

    def takes_site_map(self, learner: str | None) -> bool:
        """Whether training from it, on data that is split by images, only adds a site map."""
        return self.pretrained is not None and learner in (None, self.learner)

    @property
    def tiles(self) -> bool:
        """Whether a long frame is cut into tiles, instead of being squeezed into the square."""
        return self.pretrained is not None and self.pretrained.tiles

    @property
    def outputs(self) -> tuple[str, ...]:
        """The named outputs of a pretrained encoder, if its card states them."""
        readout = self.pretrained and self.pretrained.readout
        return readout.outputs if readout else ()


class StoredFile(_Record):
    name: str = Field(pattern=r"^\w[\w.-]*$")
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class DataUse(_Record):
    """A data set behind the model, and how many of its classes served each purpose."""

    name: str
    credit: str | None
    terms: str | None
    classes: dict[Part, int]
    by_images: bool = Field(default=False, exclude_if=lambda by_images: not by_images)


class Phase(_Record):
    """One training run. A model that started from another inherits its phases."""

    learner: str
    data: list[str]
    recipe: Recipe
    seed: int
    images_seen: int
    cpu_seconds: float
    device: str
    kept_epoch: int
    validation_accuracy: float


class Histogram(_Record):
    """Bins of equal width, from zero."""

    width: float
    counts: list[int]


class Metrics(_Record):
    """Accuracy over seeded episodes, as shares from 0 to 1."""

    split: Part
    ways: int
    shots: int
    queries: int
    episodes: int
    accuracy: float
    interval: float
    """Half the width of the 95% interval over episodes."""
    hardest_30: float
    hardest: float
    easiest: float
    loss: float
    losses: Histogram


class AssessorFit(_Record):
    """What calibrates the model's predictions and forecasts its accuracy, and how it was fitted."""

    file: StoredFile
    domains: list[str]
    episodes: int


class ModelCard(_Record):
    format_version: int = 1  # Never raise this default: `digest` leaves defaults out.
    notes: str | None = None
    architecture: Architecture
    encoder_digest: str
    weights: StoredFile
    data: list[DataUse]
    training: list[Phase]
    assessor: AssessorFit | None
    """None for a model that cannot be served, which has no banks either."""
    site_assessor: AssessorFit | None = Field(default=None, exclude_if=lambda fit: fit is None)
    """Takes its place for a support set that a site map knows."""
    thorough_assessor: AssessorFit | None = Field(default=None, exclude_if=lambda fit: fit is None)
    thorough_site_assessor: AssessorFit | None = Field(
        default=None, exclude_if=lambda fit: fit is None
    )
    """The same two for a fusion model's cascade. The first two are then of its `standard` stage."""
    banks: dict[str, StoredFile]
    """By domain: the encoder's embeddings of that domain's test classes."""
    more_banks: dict[str, list[StoredFile]] = Field(default={}, exclude_if=lambda more: not more)
    """By domain: the further files of a bank that has several."""
    benchmarks: dict[str, list[str]]
    """By name: the domains that its episodes come from."""
    default_benchmark: str
    report: dict[str, list[Metrics]]
    """By benchmark or domain."""

    @property
    def files(self) -> list[StoredFile]:
        stages = self.architecture.trained_stages
        assessors = [fit.file for stage in stages for fit in self.assessors(stage) if fit]
        return [self.weights, *assessors, *(f for name in self.banks for f in self.bank(name))]

    def bank(self, domain: str) -> list[StoredFile]:
        return [self.banks[domain], *self.more_banks.get(domain, ())]

    def assessors(self, stage: StageName) -> tuple[AssessorFit | None, AssessorFit | None]:
        """A stage's general assessor, and its assessor for a site."""
        if stage == "thorough":
            return self.thorough_assessor, self.thorough_site_assessor
        return self.assessor, self.site_assessor

    @property
    def stages(self) -> list[StageName]:
        return self.architecture.stages

    @property
    def forecast_domains(self) -> list[str]:
        return [name for fit in (self.assessor, self.site_assessor) if fit for name in fit.domains]

    def benchmark_or_default(self, wanted: str | None) -> str:
        return wanted if wanted and wanted in self.benchmarks else self.default_benchmark

    def served_assessor(self, stage: StageName = "standard") -> AssessorFit:
        if (fit := self.assessors(stage)[0]) is None:
            raise ModelFileError(
                f"A {self.architecture.learner} model adapts every weight to each episode, so it "
                "can be trained and evaluated but not served. Train an anil model instead."
            )
        return fit

    @property
    def digest(self) -> str:
        """Identifies the model version: the card names every other file by its content."""
        stated = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(stated, sort_keys=True).encode()).hexdigest()


def read_card(folder: Path) -> ModelCard:
    """Read the card of the model in `folder`."""
    path = folder / CARD_FILE
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise ModelFileError(
            f"{folder} holds no {CARD_FILE}. Name a folder that `hardshot train` has finished, "
            f"or a shipped model: {', '.join(shipped_models())}."
        ) from None
    except ValueError as error:
        raise ModelFileError(f"{path} is not valid JSON: {error}") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, and this Hardshot reads up to "
            f"{FORMAT_VERSION}. Upgrade Hardshot."
        )
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        raise ModelFileError(f"{path} is not a model card: {error}") from None


def find_file(folder: Path, file: StoredFile) -> Path:
    """Where a file is that the card in `folder` names.

    Models that share an encoder may share its banks, in a `banks` folder beside theirs.
    """
    for place in (folder, folder / "banks", folder.parent / "banks"):
        if (path := place / file.name).is_file():
            return path
    raise ModelFileError(f"The model in {folder} lacks its file {file.name}.")


def read_file(folder: Path, file: StoredFile) -> bytes:
    """Read and verify a file that the card in `folder` names."""
    content = (path := find_file(folder, file)).read_bytes()
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise ModelFileError(f"{path} is damaged: it does not match the model's card.")
    return content


def shipped_models() -> dict[str, Path]:
    """The folders of the models that come with the package, by name."""
    return {card.parent.name: card.parent for card in sorted(SHIPPED.glob(f"*/{CARD_FILE}"))}


def calibration_file(weights_sha256: str, image_size: int) -> Path:
    """Where the int8 calibration of a pretrained encoder is, if one is shipped."""
    return SHIPPED / "int8" / f"{weights_sha256[:_NAME_CHARACTERS]}-{image_size}.safetensors"


def find_model(name_or_folder: str | Path) -> Path:
    """The folder of a shipped model by its name, or else the folder given."""
    name = str(name_or_folder)
    if name in RETIRED and not Path(name).is_dir():
        raise ModelFileError(retirement_notice(name))
    return shipped_models().get(name, Path(name))


def retirement_notice(name: str) -> str:
    return f"{name} no longer comes with Hardshot. Use {RETIRED[name]}, which replaces it."


def released_folder(name: str) -> str:
    """Tells a user where all files of a retired model are."""
    return f"the folder hardshot_models/shipped/{name} of Hardshot 0.2"


def read_retired_card(name: str) -> ModelCard:
    return read_card(SHIPPED / "retired" / name)


@dataclass(frozen=True)
class ModelFiles:
    """Reads the files that a model's card names."""

    source: str
    """What finds the model from any working directory: a shipped one's name, or its folder."""

    def __call__(self, file: StoredFile) -> bytes:
        return read_file(find_model(self.source), file)


class RetiredFiles(ModelFiles):
    """Reads what the package keeps of a retired model, for the classifiers that were saved with
    it: the weights and the assessor, but not the banks."""

    def __call__(self, file: StoredFile) -> bytes:
        folder = SHIPPED / "retired" / self.source
        if not (folder / file.name).is_file():
            raise ModelFileError(
                f"The benchmarks of {self.source} no longer come with Hardshot. Load the "
                f"classifier with {released_folder(self.source)} as its `model`, or fit it again "
                f"with {RETIRED[self.source]}."
            )
        return read_file(folder, file)


def open_saved_model(name_or_folder: str | Path) -> tuple[ModelCard, ModelFiles]:
    """The card and files of a saved classifier's model, which may be a retired one."""
    name = str(name_or_folder)
    if name in RETIRED and not Path(name).is_dir():
        return read_retired_card(name), RetiredFiles(name)
    return open_model(name)


def open_model(name_or_folder: str | Path) -> tuple[ModelCard, ModelFiles]:
    name = str(name_or_folder)
    source = name if name in shipped_models() else str(Path(name).absolute())
    return read_card(find_model(name)), ModelFiles(source)
