"""What the benchmark needs of another library, beyond building and searching."""

import tempfile
from abc import abstractmethod
from pathlib import Path

from rotaq.evaluation.contenders import Contender
from rotaq.evaluation.dataset import Floats


class Peer(Contender):
    recipe: str
    """Everything that decides what `build` makes."""
    partitions = 1
    probes = 1
    """How many of its partitions a search visits."""
    shortlist = 1
    """If it reranks, how many times k rows it scores exactly."""
    shortlists: tuple[int, ...] = (1,)
    """The values of that to try."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @abstractmethod
    def load(self, folder: Path, rows: Floats, metric: str) -> None:
        """Restores what `build(rows, metric)` made and `save` wrote."""

    def size(self) -> int:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            return sum(file.stat().st_size for file in Path(folder).iterdir())
