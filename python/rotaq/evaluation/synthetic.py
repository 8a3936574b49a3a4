"""Generated vectors of unit length. The same arguments give the same rows."""

from collections.abc import Iterator

import numpy as np

from rotaq.evaluation.dataset import Dataset, Floats, unit

_BATCH = 8192

# Embedding-like rows are a shared mean, a topic, a cluster within that topic, and noise. These
# shares of the energy, and the sizes below, put a query's similarity to its 1st to 1,000th
# neighbours near that of embedded Wikipedia passages (`python -m bench resemblance`).
_MEAN, _TOPIC, _CLUSTER = 0.10, 0.16, 0.33
_TOPICS = 300
_ROWS_PER_CLUSTER = 8
_MAX_CLUSTER_VALUES = 2**26  # keeps the clusters' centres within 256 MiB


def gaussian(count: int, dim: int, seed: int = 0) -> Iterator[Floats]:
    """Batches of rows with no structure at all, where a search can skip nothing."""
    random = np.random.default_rng(seed)
    for start in range(0, count, _BATCH):
        yield unit(random.standard_normal((min(_BATCH, count - start), dim), np.float32))


def embedding_like(count: int, dim: int, seed: int = 0) -> Iterator[Floats]:
    """Batches of rows with clusters of uneven size, a decaying spectrum and a shared mean."""
    random = np.random.default_rng(seed)
    ranks = np.arange(dim)
    variances = np.exp(-2 * ranks / dim) / (ranks + 12)
    deviations = np.sqrt(variances / variances.sum()).astype(np.float32)
    basis = np.linalg.qr(random.standard_normal((dim, dim)))[0].astype(np.float32)

    def draw(rows: int, energy: float) -> Floats:
        return random.standard_normal((rows, dim), np.float32) * (deviations * energy**0.5)

    def uneven(size: int) -> np.ndarray:
        weights = random.lognormal(sigma=1.0, size=size)
        return np.asarray(weights / weights.sum())

    clusters = max(1, min(count // _ROWS_PER_CLUSTER, _MAX_CLUSTER_VALUES // dim))
    topics = draw(_TOPICS, _TOPIC) + next(gaussian(1, dim, seed + 1)) * _MEAN**0.5
    centres = topics[random.choice(_TOPICS, clusters, p=uneven(_TOPICS))] + draw(clusters, _CLUSTER)
    popularity = uneven(clusters)
    looseness = random.lognormal(sigma=0.25, size=(clusters, 1)).astype(np.float32)
    for start in range(0, count, _BATCH):
        chosen = random.choice(clusters, min(_BATCH, count - start), p=popularity)
        noise = draw(len(chosen), 1 - _MEAN - _TOPIC - _CLUSTER) * looseness[chosen]
        yield unit((centres[chosen] + noise) @ basis)


KINDS = {"embedding-like": embedding_like, "gaussian": gaussian}


def generate(kind: str, rows: int, dim: int, queries: int, seed: int = 0) -> Dataset:
    """Queries come from the same source as the rows, and are not among them."""
    vectors = np.concatenate(list(KINDS[kind](queries + rows, dim, seed)))
    return Dataset(kind, vectors[queries:], vectors[:queries])
