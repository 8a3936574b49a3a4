"""Compresses random vectors, saves the index, and searches one tenant's rows."""

import tempfile
from pathlib import Path

import numpy as np

import rotaq

vectors = np.random.default_rng(0).standard_normal((10_000, 384), np.float32)
index = rotaq.Index(384, bits=4)
index.add(vectors, ids=[f"doc-{row}" for row in range(10_000)], labels=["ann", "bo"] * 5000)
print(f"{vectors.nbytes / index.nbytes:.1f} times smaller")

with tempfile.TemporaryDirectory() as folder:
    index.save(Path(folder, "notes.rq"))
    index = rotaq.Index.load(Path(folder, "notes.rq"))

scores, ids = index.search(vectors[42], k=3, label="ann")
for score, id_ in zip(scores, ids, strict=True):
    print(f"{id_} has cosine {score:.3f}")
