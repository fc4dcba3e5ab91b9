"""The meta-training loop."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hardshot_models.backbones.base import to_images
from hardshot_models.backbones.whitening import Whitening
from hardshot_models.data.augment import augment
from hardshot_models.data.episodes import Episodes, Pool, sample_episodes
from hardshot_models.devices import has_native_bfloat16
from hardshot_models.evaluation.accuracy import QUERIES, WAYS
from hardshot_models.hardness.measures import LogitsFunction, measure
from hardshot_models.model import Model
from hardshot_models.spec.errors import TrainingError
from hardshot_models.spec.history import Difficulty, Epoch, History
from hardshot_models.spec.recipe import Recipe
from hardshot_models.training.adversarial import choose_episodes
from hardshot_models.training.importance import online_weights, weight, weighted_loss
from hardshot_models.training.new_head import tune_head
from hardshot_models.training.objective import Shots, rows_by_class, sample_losses, varied_shape
from hardshot_models.training.resplit import hardest_split

TRACKED_EPISODES = 160
_SCORED_EPISODES = 1000
_TUNING_EPISODES = 500
_SGD_MOMENTUM = 0.9
_DECIMALS = 4

# Independent random streams.
_STEP = 0
_VALIDATION = 1
_TRACKING = 2
_HEAD = 3
_SCORER = 4


class Trainer:
    """Trains a model step by step, and keeps the weights of its best epoch.

    A step's randomness and learning rate follow from the seed and the step's number alone, so a
    trainer restored from `tensors()` and `history` goes on exactly as this one would.

    An offline strategy needs a `scorer`: a frozen model's head, and its embeddings of `train`.
    """

    def __init__(
        self,
        model: Model,
        train: Pool,
        val: Pool,
        recipe: Recipe,
        seed: int,
        scorer: tuple[LogitsFunction, Tensor] | None = None,
    ) -> None:
        self.model, self.recipe, self.seed, self.scorer = model, recipe, seed, scorer
        self.train = replace(train, items=train.items.to(model.device))
        self.val = val
        self.shape = train.fit(recipe.ways, max(recipe.shots), recipe.queries)
        # Drawn together, all domains get the ways of the one with the fewest classes.
        parts = [val.only([domain]) for domain in val.domains] if recipe.varied else [val]
        self.validation = [
            self._draw(part, shots, -(-recipe.validation_episodes // len(parts)), _VALIDATION)
            for part in parts
            for shots in recipe.shots
        ]
        self.tracked = self._draw(train, recipe.shots[0], TRACKED_EPISODES, _TRACKING, 2 * QUERIES)
        self.optimizer = _optimizer(model, recipe)
        self._in_bfloat16 = has_native_bfloat16(model.device)
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}

    def start_adapter(self) -> None:
        """Fit a new adaptive model's whitening to the training domains."""
        if isinstance(self.model.adapter, Whitening):
            domains = self.train.domains.values()
            self.model.adapter.fit([self.train.items[d[0].start : d[-1].stop] for d in domains])

    @torch.no_grad()
    def start_head(self) -> None:
        """Give a new head the recipe's logit scale, or else tune it to the trained encoder."""
        if self.recipe.initial_scale:
            self.model.head.scale.fill_(self.recipe.initial_scale)
        else:
            episodes = self._draw(self.val, max(self.recipe.shots), _TUNING_EPISODES, _HEAD)
            tune_head(self.model, self._eval_embeddings(self.val.items), episodes)

    def steps(self) -> Iterator[None]:
        """Train to the end of the recipe, pausing wherever the state may be saved."""
        history = self.history
        while len(history.epochs) <= self.recipe.epochs:
            started = time.process_time()
            try:
                if history.step == len(history.epochs) * self.recipe.steps_per_epoch:
                    self._end_epoch()
                else:
                    self._step()
            except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
                raise self._diverged("the head's equations have no solution") from None
            history.cpu_seconds += time.process_time() - started
            yield

    def tensors(self) -> dict[str, Tensor]:
        """The current weights, the best ones and the optimizer's state."""
        groups = {"model": self.model.state_dict(), "best": self.best_weights}
        groups |= {str(i): state for i, state in self.optimizer.state_dict()["state"].items()}
        return {
            f"{group}/{name}": tensor
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }

    def restore(self, tensors: dict[str, Tensor], history: History) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        self.model.load_state_dict(groups.pop("model"))
        self.best_weights = groups.pop("best")
        state = {int(index): values for index, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.history = history

    def _step(self) -> None:
        step = self.history.step
        rng = np.random.default_rng([self.seed, _STEP, step])
        shape, unequal = (
            varied_shape(self.train, self.recipe, rng) if self.recipe.varied else (self.shape, ())
        )
        sample = sample_episodes(self.train, shape, self.recipe.episodes_per_step, rng)
        if self.recipe.adversarial:
            losses_of = functools.partial(self._test_losses, unequal=unequal)
            sample = choose_episodes(self.recipe, step, self.train, sample, losses_of, rng)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self.recipe.rate_factor(step)
        with seeded(int(rng.integers(2**63)), self.model.device):
            embeddings, head = self._embeddings(sample), self.model.head
            if self.recipe.strategy == "resplit":
                embeddings = hardest_split(head, embeddings, self.recipe, unequal)
            losses = sample_losses(head, embeddings, self.recipe, unequal)
            extra = torch.stack([head.auxiliary_loss(embeddings, n) for n in self.recipe.shots])
        totals = losses + extra.mean(dim=0)
        if not totals.isfinite().all():
            raise self._diverged(f"the loss is {totals.mean().item()}")
        weights = self._weights(sample, losses) if self.recipe.weighted else None
        loss = weighted_loss(totals, weights) if weights else totals.mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.history.step += 1
        self.history.loss_sum += losses.mean().item()
        self.history.images_seen += len(sample) * sum(shape.sizes)

    def _diverged(self, symptom: str) -> TrainingError:
        return TrainingError(
            f"Training diverged at step {self.history.step + 1}: {symptom}. "
            f"Start again with a learning rate below {self.recipe.learning_rate:g}."
        )

    def _embeddings(self, sample: Episodes) -> Tensor:
        """(episodes, ways, images a class, dimension), with gradients."""
        rows = rows_by_class(sample)
        items = self.train.items[rows.flatten()]
        self.model.train()
        if not self.model.encoder.frozen:
            images = augment(items) if self.recipe.augment else to_images(items)
            with torch.autocast(items.device.type, torch.bfloat16, enabled=self._in_bfloat16):
                items = self.model.encode(images)
        embeddings: Tensor = self.model.adapter(items.float())
        return embeddings.reshape(*rows.shape, -1)

    @torch.no_grad()
    def _test_losses(self, sample: Episodes, unequal: Shots = ()) -> Tensor:
        """Changes no weight and no batch-norm statistic."""
        rows = rows_by_class(sample)
        embeddings = self._eval_embeddings(self.train.items[rows.flatten()])
        by_class = embeddings.reshape(*rows.shape, -1)
        return sample_losses(self.model.head, by_class, self.recipe, unequal)

    def _weights(self, sample: Episodes, losses: Tensor) -> list[float]:
        strategy, step = self.recipe.strategy, self.history.step
        done = step / self.recipe.steps
        by_chance = math.log(self.shape.ways) / math.log(sample.shape.ways)  # Ways may vary.
        if not self.recipe.offline:
            scored = (by_chance * losses).tolist()
            return online_weights(strategy, scored, self.history.difficulty, step, done)
        scored = (by_chance * self._scorer_losses(sample)).tolist()
        return [weight(strategy, loss, self._scorer_difficulty, done) for loss in scored]

    @torch.no_grad()
    def _scorer_losses(self, sample: Episodes) -> Tensor:
        assert self.scorer is not None
        classify, embeddings = self.scorer
        parts = rows_by_class(sample).split(self.recipe.episodes_per_step)
        return torch.cat([sample_losses(classify, embeddings[rows], self.recipe) for rows in parts])

    @functools.cached_property
    def _scorer_difficulty(self) -> Difficulty:
        rng = np.random.default_rng([self.seed, _SCORER])
        losses = self._scorer_losses(sample_episodes(self.train, self.shape, _SCORED_EPISODES, rng))
        return Difficulty(mean=losses.mean().item(), variance=losses.var().item())

    def _end_epoch(self) -> None:
        history = self.history
        embeddings = self._eval_embeddings(self.val.items)
        validation = [
            measure(self.model.head, embeddings, episodes) for episodes in self.validation
        ]
        if not all(each.loss.isfinite().all() for each in validation):
            raise self._diverged("the validation loss is not finite")
        used, episodes = self._used_embeddings(self.tracked)
        tracked, other = (measure(self.model.head, used, half) for half in episodes.halves())
        epoch = Epoch(
            epoch=len(history.epochs),
            train_loss=history.loss_sum / self.recipe.steps_per_epoch if history.step else None,
            validation_loss=torch.cat([each.loss for each in validation]).mean().item(),
            validation_accuracy=torch.cat([each.accuracy for each in validation]).mean().item(),
            tracked_loss=[round(value, _DECIMALS) for value in tracked.loss.tolist()],
            tracked_accuracy=[round(value, _DECIMALS) for value in tracked.accuracy.tolist()],
            tracked_hardness=[round(value, _DECIMALS) for value in other.loss.tolist()],
        )
        history.epochs.append(epoch)
        history.loss_sum = 0.0
        if history.best is epoch:
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}

    def _used_embeddings(self, episodes: Episodes) -> tuple[Tensor, Episodes]:
        """Embeddings of only the training images that these episodes use, and them renumbered."""
        used, rows = torch.cat([episodes.support, episodes.query], 1).unique(return_inverse=True)
        support, query = rows.tensor_split([episodes.support.shape[1]], dim=1)
        embeddings = self._eval_embeddings(self.train.items[used])
        return embeddings, Episodes(episodes.shape, support, query)

    def _eval_embeddings(self, items: Tensor) -> Tensor:
        """Embeddings as at test time: no augmentation, dropout or batch statistics."""
        self.model.eval()
        return self.model.adapt(items if self.model.encoder.frozen else self.model.embed(items))

    def _draw(
        self, pool: Pool, shots: int, count: int, stream: int, queries: int = QUERIES
    ) -> Episodes:
        rng = np.random.default_rng([self.seed, stream, shots])
        return sample_episodes(pool, pool.fit(WAYS, shots, queries), count, rng)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator, which layers such as dropout use, and put it back after."""
    gpus = [device] if device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(gpus, device_type=device.type if gpus else "cuda"):
        torch.manual_seed(seed)
        yield


def _optimizer(model: Model, recipe: Recipe) -> torch.optim.Optimizer:
    """The head's rate is for its scale and constants. Its layers, if it has any, are body."""
    learned = [parameter for parameter in model.parameters() if parameter.requires_grad]
    body, head = ([p for p in learned if (p.ndim == 0) == scalar] for scalar in (False, True))
    groups = [
        {"params": body, "peak": recipe.learning_rate},
        {"params": head, "peak": recipe.head_learning_rate or recipe.learning_rate},
    ]
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay)
    return torch.optim.SGD(
        groups, momentum=_SGD_MOMENTUM, nesterov=True, weight_decay=recipe.weight_decay
    )
