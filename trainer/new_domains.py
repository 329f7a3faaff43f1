"""Giving a new domain a patch to start from, and a place in the router."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from ..model_repo.arrays import Floats
from ..model_repo.release import Release
from ..model_repo.router import Router

# The share of any other domain's posts that a new one may take from it.
_MAX_TAKEN = 0.01
# On a scale from 0 for the other domains' posts to 1 for its own.
_LEAST_CLAIM = 0.2


def cka(ours: Floats, theirs: Floats) -> float:
    """Linear centred kernel alignment. Posts do not pair up, so the features are the samples."""
    ours, theirs = (posts - posts.mean(axis=1, keepdims=True) for posts in (ours, theirs))
    sizes = np.linalg.norm(ours @ ours.T) * np.linalg.norm(theirs @ theirs.T)
    return float(np.linalg.norm(ours @ theirs.T) ** 2 / (sizes + 1e-12))


def most_similar(posts: Floats, others: Mapping[str, Floats]) -> str:
    scale = StandardScaler().fit(np.concatenate([posts, *others.values()])).transform
    return max(others, key=lambda name: cka(scale(posts), scale(others[name])))


def with_claim(
    router: Router, release: Release, domain: str, posts: Floats, others: Mapping[str, Floats]
) -> Router:
    """A router that sends the domain its own posts, as far as that harms no other."""
    text = np.concatenate([posts, *others.values()])
    owner = np.repeat([domain, *others], [len(posts), *map(len, others.values())])
    scaler, ours = StandardScaler().fit(text), owner == domain
    # Its stored results are left-out predictions, which show what it would take from the others.
    model = RidgeCV([1000.0], scoring="neg_mean_squared_error", store_cv_results=True)
    left_out = model.fit(scaler.transform(text), ours.astype(float)).cv_results_.ravel()
    bars = [
        np.quantile(
            left_out[owner == name], 1 - min(_MAX_TAKEN, release.domains[name].false_alarms)
        )
        for name in others
    ]
    weights = model.coef_ / scaler.scale_
    bias = model.intercept_ - weights @ scaler.mean_ - max(_LEAST_CLAIM, *bars)

    names = list(release.domains)[len(router.bias) :]
    row = names.index(domain) if domain in names else len(names)

    def put(rows: Floats, value: Floats) -> Floats:
        return np.concatenate([rows[:row], [value], rows[row + 1 :]], dtype=np.float32)

    return replace(
        router,
        claim_weights=put(router.claim_weights, weights),
        claim_bias=put(router.claim_bias, bias),
    )
