"""The errors of inner products: their spread, and their mean as the true product grows."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rotaq.evaluation import plots
from rotaq.evaluation.dataset import Floats, unit
from rotaq.evaluation.synthetic import gaussian
from rotaq.report import Table
from rotaq.reproduce import published
from rotaq.reproduce.study import WIDTHS, Study

PICTURES = ("errors", "bias")
_PRODUCTS = (0.0, 0.2, 0.4, 0.6, 0.8)
_BIAS_WIDTHS = (1, 2)


def run(study: Study) -> list[Table]:
    rows, queries = study.sample, study.data.queries[:100]
    slopes = Table(
        f"Estimated over true inner product on {study.data.name}",
        {"method": "", "bits": "d", "ratio": ".4f", "standard error": ".4f", "theory": ".4f"},
        f"The standard error is over {study.seeds} seeds. At one bit, mse's theory is 2/pi.",
    )
    growth = Table("", {"method": "", "bits": "d", "true inner product": "", "mean error": ""})
    askers = {product: _at_product(rows, product) for product in _PRODUCTS}
    errors = {}
    for name in study.names:
        for bits in WIDTHS:
            trips = study.round_trips(name, bits, rows)
            errors[name, bits] = np.ravel([(trip - rows) @ queries.T for trip in trips])
            for product, asking in askers.items():
                error = np.mean([((trip - rows) * asking).sum(axis=1) for trip in trips])
                growth.add(name, bits, product, error)
            ratios = [(trip * askers[0.6]).sum(axis=1).mean() / 0.6 for trip in trips]
            spread = np.std(ratios, ddof=1) / len(ratios) ** 0.5 if len(ratios) > 1 else None
            theory = 1 - published.D_MSE_EXACT[bits] if name == "mse" else 1
            slopes.add(
                name, bits, np.mean(ratios), spread, None if name in study.quantizers else theory
            )
    if path := study.picture("errors"):
        _draw_histograms(errors, study.names, path)
    if path := study.picture("bias"):
        with plots.figure(path, len(_BIAS_WIDTHS)) as panels:
            for panel, bits in zip(panels, _BIAS_WIDTHS, strict=True):
                at_width = growth.where("bits", bits)
                plots.draw_lines(
                    panel, at_width, "method", "true inner product", "mean error", study.names
                )
                panel.set_title(f"b = {bits}")
    return [slopes]


def _at_product(rows: Floats, product: float) -> Floats:
    """For each row, a random unit query that has this inner product with it."""
    noise = np.concatenate(list(gaussian(len(rows), rows.shape[1], seed=2)))
    across = unit(noise - (noise * rows).sum(axis=1, keepdims=True) * rows)
    return product * rows + (1 - product**2) ** 0.5 * across


def _draw_histograms(
    errors: Mapping[tuple[str, int], Floats], names: list[str], path: Path
) -> None:
    with plots.figure(path, len(WIDTHS), across=2) as panels:
        for panel, bits in zip(panels, WIDTHS, strict=True):
            shown = {name: None if name == "unbiased" else errors[name, bits] for name in names}
            plots.draw_histograms(panel, shown, "inner-product error")
            panel.set_title(f"b = {bits}")
