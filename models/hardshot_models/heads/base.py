"""What every head offers."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hardshot_models.heads.algebra import squared_distances
from hardshot_models.heads.balance import size_offsets
from hardshot_models.heads.fit_cache import NO_CACHE, FitCache

State = dict[str, Tensor]
"""What fitting has found, as named tensors."""


def nested(**parts: State) -> State:
    """Several states as one, under names such as `first.weights`."""
    return {f"{part}.{name}": each for part in parts for name, each in parts[part].items()}


def part_of(state: State, part: str) -> State:
    """One of the states that `nested` joined."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Adaptation:
    """A head with its state for a batch of support sets. Call it for the logits of queries."""

    head: "Head"
    state: State
    support: Tensor
    """In the task's space."""

    def __call__(self, query: Tensor) -> Tensor:
        return self.head.logits(self.state, query)


class Head(nn.Module):
    """Classifies queries from a support set. Heads keep nothing between calls.

    Shapes: support (episodes, support, dimension); labels (support, ways), one-hot and shared by
    the episodes; query (episodes, queries, dimension); logits (episodes, queries, ways). Classes
    may have unequal shots, and a query's logits never depend on another query. `names` are the
    embeddings of the classes' names (episodes, ways, width), which a head is free to ignore. So is
    the `cache`, through which a costly step can start from the same step of the previous fit.

    A new head defines `solve`, and also `scores` unless it is linear.

    `learn_constants` lets training move the head's regularisation constants. Their published
    values suit convolutional embeddings; a pretrained encoder's differ. Only a head with layers of
    its own needs `dimension`.
    """

    def __init__(self, *, dimension: int | None = None, learn_constants: bool = False) -> None:
        super().__init__()
        self.learn_constants = learn_constants
        self.scale = nn.Parameter(torch.ones(()))

    def forward(
        self, support: Tensor, labels: Tensor, query: Tensor, names: Tensor | None = None
    ) -> Tensor:
        return self.fit(support, labels, names)(query)

    def by_stage(
        self, support: Tensor, labels: Tensor, query: Tensor, names: Tensor | None = None
    ) -> Tensor:
        """(stages, episodes, queries, ways): the logits that training fits. A cascade has two."""
        logits: Tensor = self(support, labels, query, names)
        return logits[None]

    def fit(
        self,
        support: Tensor,
        labels: Tensor,
        names: Tensor | None = None,
        cache: FitCache = NO_CACHE,
    ) -> Adaptation:
        """Solve the support set once, for the logits of any queries. They favour no class for
        having more images."""
        labels = labels.to(support.dtype)
        state = self.solve(support, labels, cache)
        offsets = size_offsets(functools.partial(self.scores, state), support, labels)
        return Adaptation(self, state | {"offsets": offsets}, support)

    def logits(self, state: State, query: Tensor) -> Tensor:
        """The logits of queries' embeddings."""
        return self.classify(state, self.to_task_space(state, query))

    def to_task_space(self, state: State, embeddings: Tensor) -> Tensor:
        """Embeddings in the space in which this head compares the task's images."""
        return embeddings

    def classify(self, state: State, query: Tensor) -> Tensor:
        """The logits of queries in that space."""
        return self.scale * (self.scores(state, query) + state["offsets"]).contiguous()

    def solve(self, support: Tensor, labels: Tensor, cache: FitCache = NO_CACHE) -> State:
        """The published method's solution for a support set."""
        raise NotImplementedError

    def scores(self, state: State, query: Tensor) -> Tensor:
        """The published method's logits, without the offsets and the learned scale. By default
        they are Q Wᵀ, for `weights` (episodes, ways, dimension).

        With the few classes as the rows of a product, a CPU can be four times as fast.
        """
        return (state["weights"] @ query.mT).mT

    def auxiliary_loss(self, embeddings: Tensor, shots: int) -> Tensor:
        """What training adds to each episode's loss, from (episodes, ways, images, dimension)."""
        return embeddings.new_zeros(len(embeddings))

    def _log_constant(self, value: float) -> nn.Parameter:
        return nn.Parameter(torch.tensor(value).log(), requires_grad=self.learn_constants)


def nearest(means: Tensor, query: Tensor, temperature: Tensor | float) -> Tensor:
    """−‖q − mean‖² / temperature."""
    return squared_distances(means, query).mT / -temperature
