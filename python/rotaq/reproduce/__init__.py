"""The papers' experiments. Each module has its `PICTURES` and `run(study)`, which gives tables."""

from rotaq.reproduce import bias, distortion, fast, rotor, search

EXPERIMENTS = {
    "distortion": distortion,
    "bias": bias,
    "search": search,
    "fast": fast,
    "rotor": rotor,
}
