"""The geometry of a chart. Templates turn it into SVG, so its text is escaped like any other."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

Point = tuple[float, float]
WIDTH, HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 26, 42


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""

    @classmethod
    def spanning(cls, values: Iterable[float], title: str = "", *, percent: bool = False) -> "Axis":
        known = list(values)
        low, high = min(known), max(known)
        rough = (high - low or abs(high) or 1.0) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        first = math.floor(low / step + 1e-9)
        marks = [number * step for number in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        return cls(marks[0], marks[-1], [(v, f"{100 * v:g}%" if percent else f"{v:g}") for v in marks], title)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)


@dataclass(frozen=True)
class Shape:
    path: str
    style: str
    hint: str = ""


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str
    style: str = ""


class Plot:
    size = WIDTH, HEIGHT

    def __init__(self, title: str, meaning: str, x: Axis, y: Axis) -> None:
        self.title, self.meaning, self.x, self.y = title, meaning, x, y
        self.shapes: list[Shape] = []
        self.labels = [Label((WIDTH + _LEFT) / 2, HEIGHT - 4, x.title, "middle"), Label(0, 11, y.title, "start")]
        self.legend: dict[str, str] = {}
        for value, text in y.ticks:
            self.line([(x.low, value), (x.high, value)], "grid")
            self.labels.append(Label(_LEFT - 6, self._at(x.low, value)[1] + 4, text, "end"))
        for value, text in x.ticks:
            across, down = self._at(value, y.low)
            self.shapes.append(Shape(f"M{across},{down}v4", "grid"))
            self.labels.append(Label(across, down + 17, text, "middle"))

    def _at(self, x: float, y: float) -> Point:
        across = _LEFT + self.x.share(x) * (WIDTH - _LEFT - _RIGHT)
        return round(across, 1), round(HEIGHT - _BOTTOM - self.y.share(y) * (HEIGHT - _TOP - _BOTTOM), 1)

    def _path(self, points: Iterable[Point]) -> str:
        return "M" + "L".join("{},{}".format(*self._at(*point)) for point in points)

    def line(self, points: Sequence[Point | None], style: str, name: str = "") -> None:
        """None is a gap."""
        for known, run in groupby(points, lambda point: point is not None):
            if known:
                self.shapes.append(Shape(self._path(filter(None, run)), style))
                self.legend |= {style: name} if name else {}

    def band(self, bounds: Sequence[tuple[float, float, float] | None]) -> None:
        """Each is a position with its lower and upper bound. One that stands alone becomes a bar."""
        for known, run in groupby(bounds, lambda bound: bound is not None):
            if known:
                xs, lows, highs = zip(*filter(None, run), strict=True)
                outline = [*zip(xs, lows, strict=True), *zip(xs[::-1], highs[::-1], strict=True)]
                self.shapes.append(Shape(self._path(outline) + "Z", "band" if len(xs) > 1 else "whisker"))

    def dot(self, x: float, y: float, hint: str, *, alert: bool = False) -> None:
        outline = "m0,-7l6,11h-12z" if alert else "m-3,0a3,3 0 1 0 6,0a3,3 0 1 0 -6,0"
        self.shapes.append(Shape(self._path([(x, y)]) + outline, "marked" if alert else "dot", hint))

    def name(self, x: float, y: float, text: str) -> None:
        across, down = self._at(x, y)
        self.labels.append(Label(across, down - 9, text, "middle"))

    def moment(self, x: float, text: str, style: str, *, row: int = 0) -> None:
        if self.x.low <= x <= self.x.high:
            self.line([(x, self.y.low), (x, self.y.high)], style)
            side = 1 if self.x.share(x) < 0.6 else -1
            across = self._at(x, 0)[0] + 4 * side
            self.labels.append(Label(across, _TOP + 12 + 14 * row, text, "start" if side > 0 else "end", style))
