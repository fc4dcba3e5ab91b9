"""Transductive features: what a query learns from the other queries.

Only the forecast and the findings use them, because a prediction may not depend on another query.
"""

import torch
from torch import Tensor

from hardshot_models.assessment.features import Features, HeadOutput, log, margin, pick
from hardshot_models.assessment.geometry import mean_where
from hardshot_models.learners.algebra import squared_distances

_NEIGHBOURS = 8
_CLOSE_NEIGHBOURS = 3
_LEAST_DISTANCE = 1e-3

_K_MEANS_ROUNDS = 6
_K_MEANS_SHARPNESS = 12
_CENTRE_NOISE = 0.5
"""A centre of n images is further from everything by this much over n, their share of the noise."""

_PROPAGATION_ROUNDS = 12
_PROPAGATION_ALPHA = 0.9
_EDGE_DECAY = 3
_MUTUAL_EDGE_WEIGHT = 3
_LEAST_VOTE = 1e-6


def transductive_features(output: HeadOutput, query: Tensor) -> Features:
    """(E, Q) each: whether the queries' own clusters bear out a prediction."""
    g, chosen = output.geometry, output.chosen
    count, votes = len(g.labels), chosen.to(query)
    distances = _all_distances(output, query)
    among = distances[:, count:, count:]
    known = g.labels.expand(len(query), -1, -1)
    classes = torch.cat([known, votes], dim=1)

    near, neighbours = _nearest(distances)
    predicted = classes.argmax(dim=-1)
    theirs = predicted.gather(1, neighbours[:, count:].flatten(1)).view_as(near[:, count:])
    agree = (theirs == predicted[:, count:, None]).to(query)

    clustered = _soft_k_means(distances, known, votes)
    propagated = _propagate(near, neighbours, known)
    same = votes @ votes.mT - torch.eye(votes.shape[1]).to(query) > 0
    return {
        "nearest_agrees": agree[..., 0],
        "near_agree": agree[..., :_CLOSE_NEIGHBOURS].mean(dim=-1),
        "neighbours_agree": agree.mean(dim=-1),
        "to_neighbour": log(near[:, count:, 0]),
        "to_neighbours": log(near[:, count:].mean(dim=-1)),
        "to_queries": log(among.mean(dim=-1) + distances[:, count:].mean(dim=-1) / len(among[0])),
        "to_same_prediction": log(mean_where(among, same)) * same.any(dim=-1),
        "chosen_share": log(pick(votes.mean(dim=1, keepdim=True), chosen) * votes.shape[-1]),
        "cluster_vote": pick(clustered, chosen),
        "cluster_certainty": clustered.amax(dim=-1),
        "cluster_share": log(pick(clustered.mean(dim=1, keepdim=True), chosen) * votes.shape[-1]),
        "propagated_vote": pick(propagated, chosen),
        "propagated_margin": margin(propagated, chosen),
    }


def propagate_labels(output: HeadOutput, query: Tensor) -> Tensor:
    """(E, Q, W): each query's class by label propagation, whatever the head says."""
    known = output.geometry.labels.expand(len(query), -1, -1)
    return _propagate(*_nearest(_all_distances(output, query)), known)


def _all_distances(output: HeadOutput, query: Tensor) -> Tensor:
    """(E, S + Q, S + Q)."""
    g, across = output.geometry, output.distances
    among = squared_distances(query, query) / g.unit
    return torch.cat([torch.cat([g.distances, across.mT], 2), torch.cat([across, among], 2)], dim=1)


def _nearest(distances: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's distances to its nearest others, and their rows."""
    apart = distances + torch.diag(torch.full_like(distances[0, 0], torch.inf))
    near, neighbours = apart.topk(min(_NEIGHBOURS, len(apart[0]) - 1), largest=False)
    return near, neighbours


def _soft_k_means(distances: Tensor, known: Tensor, votes: Tensor) -> Tensor:
    """(E, Q, W), starting from the predictions. Each query is judged without its own weight."""
    count = known.shape[1]
    for _ in range(_K_MEANS_ROUNDS):
        members = torch.cat([known, votes], dim=1)
        totals = distances @ members
        sizes = members.sum(dim=1, keepdim=True) - votes
        scatter = (members * totals).sum(dim=1, keepdim=True) / 2 - votes * totals[:, count:]
        to_centre = totals[:, count:] / sizes - scatter / sizes.square()
        usual = (to_centre * votes).sum(dim=-1).mean(dim=1)[:, None, None] + _LEAST_DISTANCE
        votes = (-_K_MEANS_SHARPNESS * (to_centre / usual - _CENTRE_NOISE / sizes)).softmax(dim=-1)
    return votes


def _propagate(near: Tensor, neighbours: Tensor, known: Tensor) -> Tensor:
    """(E, Q, W): label propagation over the nearest-neighbour graph (Zhou et al., 2004)."""
    weights = (-_EDGE_DECAY * near / (near.mean(dim=-1, keepdim=True) + _LEAST_DISTANCE)).exp()
    edges = near.new_zeros(*near.shape[:2], near.shape[1]).scatter_(2, neighbours, weights)
    edges = edges + edges.mT + _MUTUAL_EDGE_WEIGHT * (edges * edges.mT).sqrt()
    degree = edges.sum(dim=-1).rsqrt()
    edges = _PROPAGATION_ALPHA * edges * degree[:, None] * degree[..., None]
    seeds = torch.zeros(*near.shape[:2], known.shape[-1]).to(near)
    seeds[:, : known.shape[1]] = known / known.sum(dim=1, keepdim=True)
    labels = seeds
    for _ in range(_PROPAGATION_ROUNDS):
        labels = torch.baddbmm(seeds, edges, labels)
    labels = labels[:, known.shape[1] :] + _LEAST_VOTE
    return labels / labels.sum(dim=-1, keepdim=True)
