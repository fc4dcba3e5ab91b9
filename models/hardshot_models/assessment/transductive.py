"""Signs that a query gets from the other queries. No prediction may use them."""

import torch
from torch import Tensor

from hardshot_models.assessment.features import Signs, Solved, lead, log, pick
from hardshot_models.assessment.geometry import mean_where
from hardshot_models.learners.algebra import squared_distances

_NEIGHBOURS, _REACH, _ROUNDS = 8, 0.9, 6


def crowd_signs(solved: Solved, query: Tensor) -> Signs:
    """(E, Q) each: whether the queries' own clusters bear out a prediction."""
    g, chosen = solved.geometry, solved.chosen
    count, votes = len(g.labels), chosen.to(query)
    distances = _all_distances(solved, query)
    among = distances[:, count:, count:]
    known = g.labels.expand(len(query), -1, -1)
    classes = torch.cat([known, votes], dim=1)

    near, neighbours = _nearest(distances)
    predicted = classes.argmax(dim=-1)
    theirs = predicted.gather(1, neighbours[:, count:].flatten(1)).view_as(near[:, count:])
    agree = (theirs == predicted[:, count:, None]).to(query)

    clustered = _cluster(distances, known, votes)
    spread = _propagate(near, neighbours, known)
    same = votes @ votes.mT - torch.eye(votes.shape[1]).to(query) > 0
    return {
        "nearest_agrees": agree[..., 0],
        "near_agree": agree[..., :3].mean(dim=-1),
        "neighbours_agree": agree.mean(dim=-1),
        "to_neighbour": log(near[:, count:, 0]),
        "to_neighbours": log(near[:, count:].mean(dim=-1)),
        "to_queries": log(among.mean(dim=-1) + distances[:, count:].mean(dim=-1) / len(among[0])),
        "to_fellows": log(mean_where(among, same)) * same.any(dim=-1),
        "chosen_share": log(pick(votes.mean(dim=1, keepdim=True), chosen) * votes.shape[-1]),
        "cluster_vote": pick(clustered, chosen),
        "cluster_certainty": clustered.amax(dim=-1),
        "cluster_share": log(pick(clustered.mean(dim=1, keepdim=True), chosen) * votes.shape[-1]),
        "spread_vote": pick(spread, chosen),
        "spread_lead": lead(spread, chosen),
    }


def neighbours_votes(solved: Solved, query: Tensor) -> Tensor:
    """(E, Q, W): each query's class as its chain of neighbours has it, whatever the head says."""
    known = solved.geometry.labels.expand(len(query), -1, -1)
    return _propagate(*_nearest(_all_distances(solved, query)), known)


def _all_distances(solved: Solved, query: Tensor) -> Tensor:
    """(E, S + Q, S + Q)."""
    g, across = solved.geometry, solved.distances
    among = squared_distances(query, query) / g.unit
    return torch.cat([torch.cat([g.distances, across.mT], 2), torch.cat([across, among], 2)], dim=1)


def _nearest(distances: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's distances to its nearest others, and their rows."""
    apart = distances + torch.diag(torch.full_like(distances[0, 0], torch.inf))
    near, neighbours = apart.topk(min(_NEIGHBOURS, len(apart[0]) - 1), largest=False)
    return near, neighbours


def _cluster(distances: Tensor, known: Tensor, votes: Tensor) -> Tensor:
    """(E, Q, W): soft k-means from the predictions, each query judged without its own weight."""
    count = known.shape[1]
    for _ in range(_ROUNDS):
        members = torch.cat([known, votes], dim=1)
        totals = distances @ members
        sizes = members.sum(dim=1, keepdim=True) - votes
        scatter = (members * totals).sum(dim=1, keepdim=True) / 2 - votes * totals[:, count:]
        to_centre = totals[:, count:] / sizes - scatter / sizes.square()
        usual = (to_centre * votes).sum(dim=-1).mean(dim=1)[:, None, None] + 1e-3
        # A centre of few images is further from everything, by their share of the noise.
        votes = (-12 * (to_centre / usual - 0.5 / sizes)).softmax(dim=-1)
    return votes


def _propagate(near: Tensor, neighbours: Tensor, known: Tensor) -> Tensor:
    """(E, Q, W): the support's labels, spread along links between near images."""
    strength = (-3 * near / (near.mean(dim=-1, keepdim=True) + 1e-3)).exp()
    links = near.new_zeros(*near.shape[:2], near.shape[1]).scatter_(2, neighbours, strength)
    links = links + links.mT + 3 * (links * links.mT).sqrt()
    degree = links.sum(dim=-1).rsqrt()
    links = _REACH * links * degree[:, None] * degree[..., None]
    seeds = torch.zeros(*near.shape[:2], known.shape[-1]).to(near)
    seeds[:, : known.shape[1]] = known / known.sum(dim=1, keepdim=True)
    labels = seeds
    for _ in range(2 * _ROUNDS):
        labels = torch.baddbmm(seeds, links, labels)
    labels = labels[:, known.shape[1] :] + 1e-6
    return labels / labels.sum(dim=-1, keepdim=True)
