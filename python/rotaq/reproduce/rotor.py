"""RotorQuant's claims of size, speed and accuracy, at its own d = 128."""

import numpy as np

import rotaq
from rotaq.evaluation import plots
from rotaq.evaluation.dataset import Floats, unit
from rotaq.evaluation.rotations import projection_times
from rotaq.evaluation.synthetic import gaussian
from rotaq.report import Table
from rotaq.reproduce import published
from rotaq.reproduce.study import Study

PICTURES = ("rotor",)
_DIM, _BITS = 128, 3
_ROTATIONS = ("dense", "rotor", "hadamard")


def run(study: Study) -> list[Table]:
    plain = next(gaussian(4096, _DIM))
    spiky = unit(plain * np.where(np.arange(_DIM) % 32 == 0, 20, 1))
    inputs = {
        "Gaussian": plain,
        "4 outlier channels": spiky,
        "one-hot": np.eye(_DIM, dtype=np.float32),
    }
    queries = next(gaussian(200, _DIM, seed=1))
    accuracy = Table(
        f"RotorQuant at d = {_DIM}, {_BITS} bits, with the mse method",
        {"keys": "", "rotation": "", "D_mse": ".4f", "attention cosine": ".4f"},
        f"Between true and estimated scores; the claim is {published.ROTOR_ATTENTION_COSINE:.3f}.",
    )
    for kind, keys in inputs.items():
        for rotation in _ROTATIONS:
            seeds = [_errors(rotation, seed, keys, queries) for seed in range(study.seeds)]
            accuracy.add(kind, rotation, *np.mean(seeds, axis=0))
    if path := study.picture("rotor"):
        with plots.figure(path, len(inputs)) as panels:
            for panel, kind in zip(panels, inputs, strict=True):
                plots.draw_bars(panel, accuracy.where("keys", kind), "rotation", "D_mse")
                panel.set(title=kind, xlim=(0, 1.3 * max(row["D_mse"] for row in accuracy.rows)))
    speed = projection_times(plain, _ROTATIONS)
    speed.note = f"The claim is {published.ROTOR_SPEED_UP} times. {speed.note}"
    return [_sizes(), speed, accuracy]


def _errors(rotation: str, seed: int, keys: Floats, queries: Floats) -> tuple[float, float]:
    quantizer = rotaq.Quantizer(_DIM, _BITS, "mse", rotation, seed)
    decoded = quantizer.decode(quantizer.encode(keys))
    cosines = (unit(queries @ keys.T) * unit(queries @ decoded.T)).sum(axis=1)
    return np.square(keys - decoded).sum(axis=1).mean(), cosines.mean()


def _sizes() -> Table:
    table = Table(
        f"The rotation's size at d = {_DIM}",
        {
            "rotation": "",
            "non-zero entries": ",d",
            "times fewer": ".1f",
            "claim": "d",
            "bytes held": ",d",
        },
        "Entries of the rotation as a matrix. Bytes are the whole quantizer's, codebook included.",
    )
    for rotation in ("dense", "rotor"):
        quantizer = rotaq.Quantizer(_DIM, _BITS, "mse", rotation)
        entries = np.count_nonzero(quantizer.rotate(np.eye(_DIM, dtype=np.float32)))
        claim = published.ROTOR_FEWER_PARAMETERS if rotation == "rotor" else None
        table.add(rotation, entries, _DIM**2 / entries, claim, quantizer.nbytes)
    return table
