"""What a benchmark reports."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

BUILT = Path("bazel-bin/tools").absolute()
TREE = BUILT / "installed"
REPEATS = 5


def medians(round_of_measurements: Callable[[], Sequence[float]]) -> list[float]:
    rounds = [round_of_measurements() for _ in range(REPEATS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def median_pair(one_round: Callable[[], Sequence[float]], repeats: int = REPEATS) -> list[float]:
    """A round measures two things back to back, so that both meet the same noise. This gives the
    round with the median ratio: on a machine with two speeds, two medians could be of either."""
    rounds = sorted((one_round() for _ in range(repeats)), key=lambda pair: pair[0] / pair[1])
    return list(rounds[repeats // 2])


@dataclass(frozen=True)
class Figure:
    """The goal bounds the ratio to the peer or, with no peer, the value itself."""

    work: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.peer_value is None else self.value / self.peer_value

    @property
    def met(self) -> bool | None:
        """None if there is no goal."""
        score = self.value if self.ratio is None else self.ratio
        if self.at_least is not None:
            return score >= self.at_least
        return None if self.at_most is None else score <= self.at_most

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "ratio": self.ratio, "met": self.met}

    def as_row(self) -> list[str]:
        goal_unit = f" {self.unit}" if self.peer is None else "x"
        goal = "-"
        if self.at_least is not None:
            goal = f">= {self.at_least:g}{goal_unit}"
        elif self.at_most is not None:
            goal = f"<= {self.at_most:g}{goal_unit}"
        return [
            self.work,
            f"{self.value:.4g} {self.unit}",
            "-" if self.peer is None else f"{self.peer}: {self.peer_value:.4g}",
            "-" if self.ratio is None else f"{self.ratio:.3g}x",
            goal,
            {True: "met", False: "MISSED", None: "-"}[self.met],
        ]
