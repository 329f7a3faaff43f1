"""Two linear models of a post's domain: the router, and the paper's domain classifier."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ..model_repo.arrays import Floats, Ints
from ..model_repo.networks.default import Patch
from ..model_repo.networks.mtgpd import DomainClassifier
from .features import Features

# A small domain's training posts cover less of it, so its new posts get too few votes.
_SMALL_DOMAIN_LIFT = 0.3


def fit_router(features: Features, domains: Ints, count: int) -> dict[str, Floats]:
    """It reads the trunk's features, since it has to answer before there is a patch."""
    rows = features.has_text
    return _linear(features.text[rows], domains[rows], features.weight[rows], count)


def fit_domain_classifier(
    parent: Patch, features: Features, domains: Ints, count: int
) -> DomainClassifier:
    """As in the paper, it learns from real posts, and reads the adapted representation."""
    rows = features.has_text & ~features.is_fake
    real = features[rows]
    with torch.no_grad():
        adapted = parent(*real.tensors(), torch.zeros(len(real))).text.numpy()
    return domain_classifier(adapted, domains[rows], real.weight, count)


def domain_classifier(
    adapted: Floats, domains: Ints, weight: Floats, count: int
) -> DomainClassifier:
    weights = _linear(adapted, domains, weight, count)
    classifier = DomainClassifier(adapted.shape[1], count)
    classifier.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return classifier.requires_grad_(False)


def _linear(inputs: Floats, domains: Ints, weight: Floats, count: int) -> dict[str, Floats]:
    weights = np.zeros((count, inputs.shape[1]), np.float32)
    bias = np.full(count, -1e4, np.float32)
    present = np.unique(domains)
    bias[present] = 0
    if len(present) > 1:
        sizes = np.bincount(domains, weight)
        weight = weight * sizes[present].mean() / sizes[domains]
        scaler = StandardScaler().fit(inputs)
        model = LogisticRegression(C=0.01, max_iter=300)
        model.fit(scaler.transform(inputs), domains, sample_weight=weight)
        # With two classes there is one row, for the second.
        rows = present[-len(model.coef_) :]
        weights[rows] = model.coef_ / scaler.scale_
        bias[rows] = model.intercept_ - weights[rows] @ scaler.mean_
        bias[present] -= _SMALL_DOMAIN_LIFT * np.log(sizes[present])
    return {"weight": weights, "bias": bias}
