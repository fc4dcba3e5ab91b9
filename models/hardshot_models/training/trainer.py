"""The meta-training loop."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hardshot_models.backbones.base import to_images
from hardshot_models.data.augment import augment
from hardshot_models.data.episodes import Episodes, Pool, Shape, sample_episodes
from hardshot_models.errors import TrainingError
from hardshot_models.hardness.measures import Measures, measure
from hardshot_models.model import Model
from hardshot_models.recipe import Recipe
from hardshot_models.training.history import Epoch, History
from hardshot_models.training.new_head import suit_head

TRACKED_EPISODES = 160
_WAYS, _QUERIES = 5, 15  # Of validation and tracked episodes, as in the published tests.
_STEP, _VALIDATION, _TRACKING, _HEAD = range(4)  # Independent random streams.


class Trainer:
    """Trains a model step by step, and keeps the weights of its best epoch.

    A step's randomness and learning rate follow from the seed and the step's number alone, so a
    trainer restored from `tensors()` and `history` goes on exactly as this one would.
    """

    def __init__(self, model: Model, train: Pool, val: Pool, recipe: Recipe, seed: int) -> None:
        self.model, self.recipe, self.seed = model, recipe, seed
        self.train = replace(train, items=train.items.to(model.device))
        self.val = val
        self.shape = train.fit(recipe.ways, max(recipe.shots), recipe.queries)
        self.validation = [
            self._draw(val, shots, recipe.validation_episodes, _VALIDATION)
            for shots in recipe.shots
        ]
        self.tracked = self._draw(train, recipe.shots[0], TRACKED_EPISODES, _TRACKING)
        self.optimizer = _optimizer(model, recipe)
        self.history = History()
        self.best_weights: dict[str, Tensor] = {}

    @torch.no_grad()
    def start_head(self) -> None:
        """Give a new head the recipe's logit scale, or else suit it to the trained encoder."""
        if self.recipe.initial_scale:
            self.model.head.scale.fill_(self.recipe.initial_scale)
        else:
            episodes = self._draw(self.val, max(self.recipe.shots), 500, _HEAD)
            suit_head(self.model, self._frozen_features(self.val.items), episodes)

    def steps(self) -> Iterator[None]:
        """Train to the end of the recipe, pausing wherever the state may be saved."""
        history = self.history
        while len(history.epochs) <= self.recipe.epochs:
            started = time.process_time()
            if history.step == len(history.epochs) * self.recipe.steps_per_epoch:
                self._end_epoch()
            else:
                self._step()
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
        sample = sample_episodes(self.train, self.shape, self.recipe.episodes_per_step, rng)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self.recipe.rate_factor(step)
        with seeded(int(rng.integers(2**63)), self.model.device):
            loss = self._losses(self._features(sample)).mean()
        if not loss.isfinite():
            raise TrainingError(
                f"Training diverged at step {step + 1}: the loss is {loss.item()}. "
                f"Start again with a learning rate below {self.recipe.learning_rate:g}."
            )
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.history.step += 1
        self.history.loss_sum += loss.item()
        self.history.images_seen += len(sample) * sum(self.shape.sizes)

    def _features(self, sample: Episodes) -> Tensor:
        """(episodes, ways, images a class, dimension), with gradients."""
        parts = (sample.support, sample.query)
        rows = torch.cat([part.unflatten(1, (self.shape.ways, -1)) for part in parts], dim=2)
        items = self.train.items[rows.flatten()]
        self.model.train()
        if not self.model.encoder.frozen:
            images = augment(items) if self.recipe.augment else to_images(items)
            with torch.autocast(items.device.type, torch.bfloat16, enabled=items.is_cuda):
                items = self.model.encoder(images)
        features: Tensor = self.model.adapter(items.float())
        return features.reshape(*rows.shape, -1)

    def _losses(self, features: Tensor) -> Tensor:
        """Each sample's loss: the mean over its splits into support and queries."""
        episodes, ways, size, _ = features.shape
        views = min(self.recipe.views, size)
        turned = torch.cat([features.roll(view * size // views, dims=2) for view in range(views)])
        losses = []
        for shots in self.recipe.shots:
            shape = Shape.even(ways, shots, size - shots)
            support, query = turned[:, :, :shots].flatten(1, 2), turned[:, :, shots:].flatten(1, 2)
            logits = self.model.head(support, shape.support_labels(features.device), query)
            losses.append(Measures.of(logits, shape.query_labels(features.device)).loss)
        return torch.cat(losses).reshape(-1, episodes).mean(dim=0)

    def _end_epoch(self) -> None:
        history = self.history
        features = self._frozen_features(self.val.items)
        validation = [measure(self.model.head, features, episodes) for episodes in self.validation]
        tracked = measure(self.model.head, *self._used_features(self.tracked))
        epoch = Epoch(
            epoch=len(history.epochs),
            train_loss=history.loss_sum / self.recipe.steps_per_epoch if history.step else None,
            validation_loss=torch.cat([each.loss for each in validation]).mean().item(),
            validation_accuracy=torch.cat([each.accuracy for each in validation]).mean().item(),
            tracked_loss=[round(value, 4) for value in tracked.loss.tolist()],
            tracked_accuracy=[round(value, 4) for value in tracked.accuracy.tolist()],
        )
        history.epochs.append(epoch)
        history.loss_sum = 0.0
        if history.best is epoch:
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}

    def _used_features(self, episodes: Episodes) -> tuple[Tensor, Episodes]:
        """Features of only the training images that these episodes use, and them renumbered."""
        used, rows = torch.cat([episodes.support, episodes.query], 1).unique(return_inverse=True)
        support, query = rows.tensor_split([episodes.support.shape[1]], dim=1)
        features = self._frozen_features(self.train.items[used])
        return features, Episodes(episodes.shape, support, query)

    def _frozen_features(self, items: Tensor) -> Tensor:
        """Features as at test time: no augmentation, dropout or batch statistics."""
        self.model.eval()
        return self.model.adapt(items if self.model.encoder.frozen else self.model.embed(items))

    def _draw(self, pool: Pool, shots: int, count: int, stream: int) -> Episodes:
        rng = np.random.default_rng([self.seed, stream, shots])
        return sample_episodes(pool, pool.fit(_WAYS, shots, _QUERIES), count, rng)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generator, which layers such as dropout use, and put it back after."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def _optimizer(model: Model, recipe: Recipe) -> torch.optim.Optimizer:
    body = [*model.encoder.parameters(), *model.adapter.parameters()]
    head = [parameter for parameter in model.head.parameters() if parameter.requires_grad]
    groups = [
        {"params": body, "peak": recipe.learning_rate},
        {"params": head, "peak": recipe.head_learning_rate or recipe.learning_rate},
    ]
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay)
    return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay)
