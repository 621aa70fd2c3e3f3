"""MAUVE (Pillutla et al. 2021), with its authors' default settings."""

import warnings
from math import nan

import numpy as np

MAUVE_MIN_TEXTS = 10
MAUVE_RECOMMENDED_TEXTS = 1000  # with fewer texts per distribution, the score is biased upward and noisy
_EXPLAINED_VARIANCE, _SCALING_FACTOR, _MIXTURE_COUNT = 0.9, 5, 25


def compute_mauve(p: np.ndarray, q: np.ndarray, seed: int = 0) -> float:
    """Return the similarity, from 0 to 1, of the feature distributions `p` and `q`, each [texts, d].

    Rows with NaN are ignored. The result is NaN if either array has fewer than MAUVE_MIN_TEXTS other rows.
    """
    p, q = np.asarray(p, dtype=np.float32), np.asarray(q, dtype=np.float32)
    if p.ndim != 2 or q.ndim != 2 or p.shape[1] != q.shape[1]:
        raise ValueError(f"MAUVE needs two [texts, d] arrays with the same d, not {p.shape} and {q.shape}")
    p, q = p[np.isfinite(p).all(1)], q[np.isfinite(q).all(1)]
    if min(len(p), len(q)) < MAUVE_MIN_TEXTS:
        return nan
    cluster_count = max(2, round(min(len(p), len(q)) / 10))
    labels = _cluster_features(np.vstack([p, q]), cluster_count, seed)
    return compute_frontier_area(
        *(np.bincount(side, minlength=cluster_count) / len(side) for side in np.split(labels, [len(p)]))
    )


def compute_frontier_area(p: np.ndarray, q: np.ndarray) -> float:
    """Return the area under the curve of exp(-scale * KL) from the histograms `p` and `q` to their mixtures."""
    from scipy.special import rel_entr

    weights = np.linspace(1 - 1e-6, 1e-6, _MIXTURE_COUNT)[:, None]
    mixtures = weights * p + (1 - weights) * q
    x, y = (np.exp(-_SCALING_FACTOR * rel_entr(side, mixtures).sum(1)) for side in (q, p))
    return float(np.clip(np.trapezoid([1, *y, 0], [0, *x, 1]), 0, 1))


def _cluster_features(features: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import normalize

    points = normalize(features)
    if np.allclose(points, points[0], atol=1e-6):
        return np.zeros(len(points), dtype=np.int64)
    solver = "covariance_eigh" if len(points) > points.shape[1] else "full"
    points = PCA(_EXPLAINED_VARIANCE, svd_solver=solver).fit_transform(points - points.mean(0))
    kmeans = KMeans(cluster_count, init="random", n_init=5, max_iter=500, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # raised for duplicate texts
        return kmeans.fit_predict(points)
