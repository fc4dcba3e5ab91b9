"""Learners: heads that classify queries from the embeddings of a support set."""

import pkgutil

from hardshot_models.learners.base import Head
from hardshot_models.learners.metaoptnet import MetaOptNet
from hardshot_models.spec.catalogue import LEARNERS, MAML, check_learner
from hardshot_models.spec.errors import ModelsError


def build_head(
    learner: str,
    *,
    dimension: int | None = None,
    learn_constants: bool = False,
    solver: str | None = None,
) -> Head:
    """A new head. FEAT needs the embeddings' `dimension`. `solver` chooses MetaOptNet's: "admm",
    the default, or "qpth"."""
    check_learner(learner)
    if learner == MAML:
        raise ModelsError("maml adapts a whole network, so it is no head. Try anil.")
    kind: type[Head] = pkgutil.resolve_name(f"{__name__}.{LEARNERS[learner]}")
    if solver is None:
        return kind(dimension=dimension, learn_constants=learn_constants)
    if kind is not MetaOptNet:
        raise ModelsError(f"Only metaoptnet has a choice of solver; {learner} has none.")
    return MetaOptNet(learn_constants=learn_constants, solver=solver)
