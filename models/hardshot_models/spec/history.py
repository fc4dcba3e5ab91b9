"""What a training run records about itself."""

from pydantic import BaseModel


class Epoch(BaseModel):
    """The model after one epoch. Epoch 0 is the model before training."""

    epoch: int
    train_loss: float | None
    validation_loss: float
    validation_accuracy: float
    tracked_loss: list[float]
    """Of the same training episodes at every epoch, for studies of forgetting."""
    tracked_accuracy: list[float]
    tracked_hardness: list[float] = []
    """Their loss on other queries."""


class Difficulty(BaseModel):
    """The mean and variance of episodes' losses."""

    mean: float = 0.0
    variance: float = 0.0


class History(BaseModel):
    step: int = 0
    loss_sum: float = 0.0
    """Over the steps of the current epoch."""
    images_seen: int = 0
    cpu_seconds: float = 0.0
    epochs: list[Epoch] = []
    difficulty: Difficulty = Difficulty()
    """The moving averages of an online weighted strategy."""

    @property
    def best(self) -> Epoch:
        """The best trained epoch; the untrained model only while there is no other."""
        return max(self.epochs[1:] or self.epochs, key=lambda epoch: epoch.validation_accuracy)
