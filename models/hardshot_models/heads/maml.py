"""MAML (Finn et al., 2017): gradient steps on every weight, differentiated to second order."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.heads.anil import INNER_STEPS
from hardshot_models.heads.base import Adaptation, Head, State
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache
from hardshot_models.spec.errors import ModelsError

_INNER_RATE = 0.01


class Maml(Head):
    """Five steps at rate 0.01 on the support's cross-entropy, from a linear head of zeros.

    It runs the encoder itself, so what it takes in place of embeddings is flattened images.
    """

    def __init__(self, encoder: Backbone) -> None:
        super().__init__()
        if encoder.frozen:
            raise ModelsError("maml adapts the encoder, so it cannot use a frozen one. Try anil.")
        self._encoder = (encoder,)  # In a tuple, or its weights would be stored twice.
        self._norms = _normalise_by_support(encoder)

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None = None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        """Without offsets for unequal shots, which need embeddings. An episode is adapted only
        when it is queried, or every episode's weights would be in memory at once."""
        return Adaptation(self, {"support": support, "labels": labels.to(support.dtype)}, support)

    def classify(self, state: State, query: Tensor) -> Tensor:
        episodes = zip(state["support"], query, strict=True)
        return self.scale * torch.stack([self._adapt(s, state["labels"], q) for s, q in episodes])

    def _adapt(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        for norm in self._norms:
            norm.support = len(labels)
        (encoder,), learning = self._encoder, torch.is_grad_enabled()
        names, body = zip(*encoder.named_parameters(), strict=True)
        head = support.new_zeros(encoder.dimension + 1, labels.shape[1]).requires_grad_()

        def logits(weights: list[Tensor], rows: Tensor) -> Tensor:
            images = rows.view(len(rows), encoder.image_size, -1, 3).permute(0, 3, 1, 2)
            *adapted, linear = weights
            embedded = functional_call(encoder, dict(zip(names, adapted, strict=True)), (images,))
            return torch.addmm(linear[-1], embedded, linear[:-1])

        weights = [*body, head]
        with torch.enable_grad():
            for _ in range(INNER_STEPS):
                loss = functional.cross_entropy(logits(weights, support), labels)
                gradients = torch.autograd.grad(loss, weights, create_graph=learning)
                weights = [w - _INNER_RATE * g for w, g in zip(weights, gradients, strict=True)]
        return logits(weights, torch.cat([support, query]))[len(support) :]


class _SupportNorm(nn.BatchNorm2d):
    """Batch normalisation by the statistics of the first `support` images, never of a query."""

    support = 0

    def forward(self, maps: Tensor) -> Tensor:
        variance, mean = torch.var_mean(maps[: self.support], (0, 2, 3), correction=0)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * gain)[:, None, None], maps, gain[:, None, None])


def _normalise_by_support(encoder: Backbone) -> list[_SupportNorm]:
    norms = []
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.BatchNorm2d):
            norms.append(_SupportNorm(module.num_features))
            encoder.set_submodule(name, norms[-1])
    return norms
