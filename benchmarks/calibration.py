"""Expected calibration error on the domains that a model's calibration was not fitted on.

    python benchmarks/calibration.py

Needs no data: the episodes come from the shipped banks. The error is the gap between confidence and
accuracy in 15 equal bins of confidence, over the queries of 1,000 5-way episodes.
"""

import numpy as np
import torch

from hardshot_models import load_model
from hardshot_models.card import read_card, read_file, shipped_models
from hardshot_models.data.episodes import Episodes, Shape, sample_episodes
from hardshot_models.hardness.banks import read_banks
from hardshot_models.hardness.calibration import Calibrated
from hardshot_models.hardness.measures import Classifier, batches

BINS = 15


def calibration_error(classify: Classifier, features: torch.Tensor, episodes: Episodes) -> float:
    logits = torch.cat([classify(*batch) for batch in batches(features, episodes)])
    confidence, predicted = logits.softmax(dim=-1).max(dim=-1)
    gaps = (confidence - (predicted == episodes.shape.query_labels()).float()).flatten()
    bins = (confidence.flatten() * BINS).long().clamp_max(BINS - 1)
    return bins.bincount(gaps.double()).abs().sum().item() / len(gaps)


@torch.no_grad()
def main() -> None:
    for name, folder in shipped_models().items():
        card, model = read_card(folder), load_model(name)
        calibrated = Calibrated(model.head, card.calibration)
        for domain in sorted(set(card.banks) - set(card.calibration.domains)):
            bank = read_banks({domain: read_file(folder, card.banks[domain])})
            features, cells = model.adapt(bank.items), []
            for shots in (1, 5):
                rng = np.random.default_rng(0)
                episodes = sample_episodes(bank, Shape.even(5, shots, 15), 1000, rng)
                raw, error = (
                    calibration_error(each, features, episodes) for each in (model.head, calibrated)
                )
                cells.append(f"{shots}-shot {error:.3f} (uncalibrated {raw:.3f})")
            print(f"{name}  {domain:14} {'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
