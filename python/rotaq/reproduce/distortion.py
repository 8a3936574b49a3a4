"""TurboQuant's distortion at each width, between its two bounds."""

from pathlib import Path

import numpy as np

from rotaq.evaluation import plots
from rotaq.evaluation.dataset import unit
from rotaq.evaluation.synthetic import gaussian
from rotaq.report import Table
from rotaq.reproduce import published
from rotaq.reproduce.study import WIDTHS, Study

PICTURES = ("distortion",)


def run(study: Study) -> list[Table]:
    rows, dim = study.sample, study.data.dim
    queries = next(gaussian(500, dim, seed=1))
    keys = {"method": "", "bits": "d"}
    references = {"paper": ".3g", "exact": ".4g"}
    squared = Table(
        f"Squared error on {study.data.name}",
        {**keys, "D_mse": ".5f", **references, "at best scale": ".5f", "over Lloyd-Max": ".3f"},
        "Unbiased methods stretch their result; the best scale shows the direction's error alone.",
    )
    products = Table(
        f"Inner-product error on {study.data.name}",
        {**keys, "d x D_prod": ".4f", **references},
        "With unit queries in random directions.",
    )
    for name in study.names:
        for bits in WIDTHS:
            trips = study.round_trips(name, bits, rows)
            d_mse = np.mean([np.square(rows - trip).sum(axis=1) for trip in trips])
            best = np.mean([1 - np.square((rows * unit(trip)).sum(axis=1)) for trip in trips])
            d_prod = np.mean([np.square((rows - trip) @ queries.T).mean() for trip in trips])
            exact = published.D_MSE_EXACT[bits]
            paper = (published.D_MSE[bits], exact) if name == "mse" else (None, None)
            squared.add(name, bits, d_mse, *paper, best, best / exact)
            claimed = published.D_PROD[bits], published.D_PROD_EXACT[bits]
            products.add(name, bits, dim * d_prod, *(claimed if name == "prod" else (None, None)))
    if path := study.picture("distortion"):
        _draw(squared, products, study.names, path)
    return [squared, products]


def _draw(squared: Table, products: Table, names: list[str], path: Path) -> None:
    views = [
        (squared, "at best scale", published.MSE_BOUND, "D_mse at the best scale"),
        (products, "d x D_prod", published.PROD_BOUND, "d x D_prod"),
    ]
    floor = 4.0 ** -np.array(WIDTHS)
    with plots.figure(path, 2) as panels:
        for panel, (table, heading, bound, label) in zip(panels, views, strict=True):
            rows = [row for row in table.rows if table is products or row["method"] != "prod"]
            plots.draw_lines(panel, rows, "method", "bits", heading, names)
            panel.plot(WIDTHS, bound * floor, "k:", label="the paper's upper bound")
            panel.plot(WIDTHS, floor, "k--", label="Shannon's lower bound")
            panel.set(xticks=WIDTHS, ylabel=label)
            plots.log_axis(panel, "y", ticks=(1, 3))
