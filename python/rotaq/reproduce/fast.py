"""Fast-TurboQuant: one padded Hadamard transform against the dense rotation, at one bit."""

from collections.abc import Callable
from functools import partial

import numpy as np

import rotaq
from rotaq.evaluation import plots
from rotaq.evaluation.dataset import Floats, padded, recall
from rotaq.evaluation.rotations import projection_times
from rotaq.report import Table
from rotaq.reproduce import published
from rotaq.reproduce.study import Study

PICTURES = ("fast_turboquant",)
_ROWS = 5000


def run(study: Study) -> list[Table]:
    rows, queries = study.data.rows[:_ROWS], study.data.queries[:500]
    exact = queries @ rows.T
    truth = _top_ten(exact)
    columns = {"rotation": "", "stored bits": ",d", "query": "", "MSE": ".3e", "paper's MSE": ".3e"}
    accuracy = Table(
        f"Fast-TurboQuant on {len(rows):,} rows of {study.data.name}",
        {**columns, "recall@10": ".4f", "paper's recall": ".4f"},
        "The paper's data differs, so compare rows with each other. Its figures fit a query of "
        "signs; that reading is ours.",
    )
    dim = study.data.dim
    wide = 1 << (dim - 1).bit_length()
    variants = [("dense", "dense", dim), ("padded_hadamard", "padded_hadamard", dim)]
    if wide != dim:
        variants.append(("dense, padded alike", "dense", wide))
    errors: dict[str, dict[str, Floats | None]] = {"signs": {}, "float": {}}
    for name, rotation, size in variants:
        make = partial(rotaq.Quantizer, size, 1, "mse", rotation)
        quantizers = [make(seed) for seed in range(study.seeds)]
        for query, by_name in errors.items():
            squared, found = [], []
            for quantizer in quantizers:
                estimates = _estimates(
                    quantizer.rotate, padded(rows, size), padded(queries, size), query
                )
                by_name[name] = (estimates - exact).ravel()
                squared.append(np.square(estimates - exact).mean())
                found.append(recall(_top_ten(estimates), truth))
            paper = name if query == "signs" else ""
            mse, paper_mse = np.mean(squared), published.FAST_MSE.get(paper)
            accuracy.add(
                name,
                quantizers[0].rotated_dim,
                query,
                mse,
                paper_mse,
                np.mean(found),
                published.FAST_RECALL.get(paper),
            )
    if path := study.picture("fast_turboquant"):
        with plots.figure(path, len(errors)) as panels:
            for panel, (query, by_name) in zip(panels, errors.items(), strict=True):
                plots.draw_histograms(panel, by_name, "inner-product error")
                panel.set_title(f"query: {query}")
    speed = projection_times(rows, ["dense", "padded_hadamard", "hadamard"])
    speed.note = f"The paper has {published.FAST_SPEED_UP} times at d = 1536. {speed.note}"
    return [accuracy, speed]


def _estimates(
    rotate: Callable[[Floats], Floats], rows: Floats, queries: Floats, query: str
) -> Floats:
    signs, asked = np.sign(rotate(rows)), rotate(queries)
    size = signs.shape[1]
    if query == "signs":
        asked = np.sign(asked) / size**0.5
    return asked @ signs.T * (np.pi / 2 / size) ** 0.5


def _top_ten(scores: Floats) -> np.ndarray:
    return np.argpartition(scores, -10, axis=1)[:, -10:]
