"""The speed of several indexes on the same queries."""

import bisect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rotaq.evaluation.contenders import Contender, one_by_one
from rotaq.evaluation.dataset import Floats
from rotaq.evaluation.timing import interleaved

SPEED_COLUMNS = {
    "ms alone": ".4f",
    "ms in a batch": ".4f",
    "speed-up alone": ".2f",
    "speed-up in a batch": ".2f",
}
EFFORTS = [round(1.04**step, 4) for step in range(-150, 60)]
_SINGLE_QUERIES = 100


def least(ladder: Sequence[Any], measure: Callable[[Any], float], goal: float) -> Any:
    """The first setting whose recall reaches the goal, or else the last."""
    if measure(ladder[-1]) < goal:
        return ladder[-1]
    return ladder[bisect.bisect_left(ladder, goal, hi=len(ladder) - 1, key=measure)]


def speeds(
    contenders: Sequence[Contender], queries: Floats, k: int, rounds: int
) -> dict[Contender, Sequence[float | None]]:
    """The cells of SPEED_COLUMNS for each. Speed-ups are those of the first over it."""
    few = queries[:_SINGLE_QUERIES]
    alone = interleaved({each: partial(one_by_one, each, few, k) for each in contenders}, rounds)
    batch = interleaved({each: partial(each.search, queries, k) for each in contenders}, rounds)
    ours = contenders[0]
    return {
        each: (
            1e3 * alone[each] / len(few),
            1e3 * batch[each] / len(queries),
            alone[each] / alone[ours],
            batch[each] / batch[ours],
        )
        for each in contenders
    }
