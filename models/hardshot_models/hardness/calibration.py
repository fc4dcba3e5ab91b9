"""Calibration: a temperature for each episode, chosen from its support set alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hardshot_models.card import Calibration
from hardshot_models.data.episodes import Pool, Shape, sample_episodes
from hardshot_models.hardness.measures import Classifier, Measures, batches
from hardshot_models.learners.protonet import prototypes

_MAX_LOG_FACTOR = 8.0
_MAX_LOGIT_GAP = 50.0  # Keeps every probability above zero, and so every loss finite.
_SHAPES_A_DOMAIN, _EPISODES_A_SHAPE = 60, 16
_SHRINKAGE = 1e-3


@dataclass(frozen=True)
class Calibrated:
    """A classifier whose softmax is calibrated. It never changes which class wins."""

    classify: Classifier
    calibration: Calibration

    def __call__(self, support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        return self.rescale(self.classify(support, labels, query), support, labels)

    def rescale(self, logits: Tensor, support: Tensor, labels: Tensor) -> Tensor:
        signs = support_signs(support, labels)
        weights = self.calibration.weights
        stacked = torch.stack([signs[name] for name in weights], dim=1)
        return _rescale(logits, stacked @ stacked.new_tensor(list(weights.values())))


def support_signs(support: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """What the temperature follows, each with one value an episode."""
    count, ways = labels.shape
    means = prototypes(support, labels)
    tiny = 1e-4 * support.square().mean(dim=(1, 2)) + 1e-12
    spread = support.var(dim=1).mean(dim=1) + tiny
    within = (support - labels @ means).square().mean(dim=2).sum(dim=1) / max(count - ways, 1)
    # With one image a class nothing is known of the spread within classes; with few, little.
    known = (count - ways) / (count - ways + 2)
    one = torch.ones_like(spread)
    return {
        "constant": one,
        "log_ways": one * np.log(min(ways, 20)),
        "inverse_shots": one * labels.sum(dim=0).reciprocal().mean(),
        "log_spread": spread.log(),
        "within_known": one * known,
        "log_within_share": known * (within / spread).clamp(0.2, 1.2).log(),
    }


def fit_calibration(classify: Classifier, features: Pool, seed: int = 0) -> Calibration:
    """Minimise the cross-entropy of episodes of many shapes from a pool of features."""
    rng = np.random.default_rng(seed)
    solved = []
    for domain in features.domains:
        pool = features.only([domain])
        for _ in range(_SHAPES_A_DOMAIN):
            episodes = sample_episodes(pool, _random_shape(pool, rng), _EPISODES_A_SHAPE, rng)
            for support, labels, query in batches(pool.items, episodes):
                with torch.no_grad():
                    logits = classify(support, labels, query).cpu().double()
                signs = support_signs(support, labels)
                stacked = torch.stack(list(signs.values()), dim=1).cpu().double()
                solved.append((logits, episodes.shape.query_labels(), stacked))

    weights = torch.zeros(len(signs), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses = [Measures.of(_rescale(z, x @ weights), truth).loss for z, truth, x in solved]
        value = torch.cat(losses).mean() + _SHRINKAGE * weights[1:].square().sum()
        value.backward()
        return value

    optimizer.step(objective)
    fitted = {name: round(weight, 4) for name, weight in zip(signs, weights.tolist(), strict=True)}
    return Calibration(weights=fitted, domains=list(features.domains))


def _rescale(logits: Tensor, log_factor: Tensor) -> Tensor:
    factor = log_factor.clamp(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR).exp()[:, None, None]
    return (factor * (logits - logits.amax(dim=-1, keepdim=True))).clamp_min(-_MAX_LOGIT_GAP)


def _random_shape(pool: Pool, rng: np.random.Generator) -> Shape:
    """2 to 20 ways and 1 to 20 shots, small ones more often; unequal shots a third of the time."""
    ways = int(rng.choice([2, 3, 4, 5, 5, 5, 7, 10, 14, 20]))
    room = pool.fit(ways, shots=1, queries=24)
    size = room.sizes[0]
    most = min(int(rng.choice([1, 1, 1, 2, 3, 5, 5, 7, 10, 20])), size - max(1, size // 5))
    fewest = 1 if rng.random() < 1 / 3 else most
    shots = rng.integers(fewest, most, size=room.ways, endpoint=True)
    return Shape(tuple(shots.tolist()), (min(10, size - most),) * room.ways)
