"""Learners: heads that classify queries from the embeddings of a support set."""

from hardshot_models.errors import ModelsError
from hardshot_models.learners.base import Head
from hardshot_models.learners.metaoptnet import MetaOptNet
from hardshot_models.learners.protonet import CosineProtoNet, ProtoNet
from hardshot_models.learners.r2d2 import R2D2

LEARNERS: dict[str, type[Head]] = {
    "protonet": ProtoNet,
    "protonet-cosine": CosineProtoNet,
    "r2d2": R2D2,
    "metaoptnet": MetaOptNet,
}


def build_head(learner: str, *, learn_constants: bool = False, solver: str | None = None) -> Head:
    """A new head. `solver` chooses MetaOptNet's: "admm", the default, or "qpth"."""
    if learner not in LEARNERS:
        raise ModelsError(f"There is no learner '{learner}'. Choose from: {', '.join(LEARNERS)}.")
    if solver is None:
        return LEARNERS[learner](learn_constants=learn_constants)
    if LEARNERS[learner] is not MetaOptNet:
        raise ModelsError(f"Only metaoptnet has a choice of solver; {learner} has none.")
    return MetaOptNet(learn_constants=learn_constants, solver=solver)
