"""A stage: one way for a model to answer, at one cost."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hardshot_models.calibration.assessor import Assessor
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.heads.base import Head
from hardshot_models.heads.site_map import Adapters
from hardshot_models.spec.card import LIGHTER_MODEL, Pretrained
from hardshot_models.spec.catalogue import StageName
from hardshot_models.spec.errors import DataError, DownloadError, EncoderUnavailableError
from hardshot_models.spec.setup import Box
from hardshot_models.task import Example, features_by

_ROWS_AT_ONCE = 128  # An adapter makes several copies.
_FAMILIAR = 0.5


@dataclass(frozen=True)
class SecondEncoder:
    """What the `thorough` stage adds."""

    pretrained: Pretrained
    encoder: Encoder
    adapter: Adapters
    embed_names: Callable[[Sequence[str]], Tensor]

    def features(self, images: Sequence[Example]) -> list[Features | None]:
        """Of each image, from its source. None for one that has no source or is gone."""
        with _naming_the_alternatives(self.pretrained):
            return features_by(self.encoder, images)

    def names(self, classes: Sequence[str]) -> Tensor:
        """(classes, width)."""
        with _naming_the_alternatives(self.pretrained):
            return self.embed_names(classes)

    def adapt(self, features: Sequence[Features]) -> Tensor:
        return _adapted(self.adapter, features, self.encoder.dimension)


@dataclass(frozen=True, eq=False)
class Stage:
    """Encoders, a head that sees their embeddings side by side, and an assessor.

    Attributes:
        encoder: The one that embeds every image that this stage sees.
        adapter: That encoder's. With `head`, it is in double precision on the CPU, so that rounding
            cannot let one query's result depend on the others.
        site_assessor: Replaces the `assessor` for a support set that a site map knows.
    """

    name: StageName
    encoder: Encoder
    adapter: Adapters
    head: Head
    assessor: Assessor
    site_assessor: Assessor | None = None
    second: SecondEncoder | None = None

    @functools.cached_property
    def encoders(self) -> list[Encoder]:
        return [self.encoder, self.second.encoder] if self.second else [self.encoder]

    def within(self, region: Box | None) -> "Stage":
        """The same stage, for this part of each frame."""
        second = self.second and replace(self.second, encoder=self.second.encoder.within(region))
        return replace(self, encoder=self.encoder.within(region), second=second)

    def adapt(self, images: Sequence[Example]) -> Tensor:
        """(images, dimension): what the head sees of the first encoder's features."""
        return _adapted(self.adapter, [each.features for each in images], self.encoder.dimension)

    def assessor_for(self, support: Sequence[Example]) -> Assessor:
        if self.site_assessor:
            vectors = _vectors([each.features for each in support], self.encoder.dimension)
            if self.adapter.familiarity(vectors) > _FAMILIAR:
                return self.site_assessor
        return self.assessor


def second_encoder_error(
    second: Pretrained, error: EncoderUnavailableError, instead: str
) -> EncoderUnavailableError:
    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    return EncoderUnavailableError(
        f"These images need the model's second encoder, {second.source}, which could not be "
        f"downloaded. Check the connection, or do without it: {instead}. The cause: {cause}"
    )


@contextlib.contextmanager
def _naming_the_alternatives(second: Pretrained) -> Iterator[None]:
    """If the second encoder cannot be downloaded, say how a library's user does without it."""
    try:
        yield
    except DownloadError as error:
        instead = f"pass effort='standard', or use the lighter model {LIGHTER_MODEL}"
        raise second_encoder_error(second, error, instead) from error


def _adapted(adapter: Adapters, features: Sequence[Features], dimension: int) -> Tensor:
    adapted = torch.empty(len(features), dimension, dtype=torch.float64)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        adapted[rows] = adapter(_vectors(features[rows], dimension))
    return adapted


def _vectors(features: Sequence[Features], dimension: int) -> Tensor:
    if wrong := next((len(each.vector) for each in features if len(each.vector) != dimension), 0):
        raise DataError(
            f"An image was embedded by another model: it has {wrong} numbers, not {dimension}."
        )
    rows = np.array([each.vector for each in features], np.float64)
    return torch.from_numpy(rows.reshape(len(features), dimension))
