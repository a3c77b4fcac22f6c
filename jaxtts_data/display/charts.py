"""Plots as inline SVG."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.display.markup import BLUE, GREEN, ORANGE, PURPLE, Html, tag

_WIDTH, _HEIGHT = 520, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 52.0, 508.0, 26.0, 192.0
_BINS = 60


def histogram(values: Array, unit: str, edges: Sequence[float] = ()) -> Html:
    """How many records have each length, with a line at each bucket's edge."""
    # The last bin takes a long tail, so that an outlier does not flatten the rest.
    longest = max([float(values.max()), *edges])
    usual = 1.5 * float(np.quantile(values, 0.99, method="lower"))
    end = (min(longest, usual) or longest or 1) * 1.02
    count = int(np.clip(3 * math.sqrt(len(values)), 12, _BINS))
    counts, bins = np.histogram(np.minimum(values, end), count, (0, end))
    tallest = int(counts.max())
    shapes = _grid({tick / tallest: f"{tick:,.0f}" for tick in round_numbers(tallest, least=1)})
    for low, high, records in zip(bins, bins[1:], counts.tolist(), strict=False):
        if records:
            top = min(_y(records / tallest), _BOTTOM - 1)
            high_words = f"{longest if high == bins[-1] else high:,.5g}"
            hint = tag("title", f"{low:,.5g} to {high_words} {unit}: {records:,}")
            size = {"width": (_RIGHT - _LEFT) / count - 1, "height": _BOTTOM - top}
            shapes.append(tag("rect", hint, x=_x(low / end), y=top, fill=BLUE, **size))
    for edge in edges:
        x, hint = _x(min(edge / end, 1)), tag("title", f"A bucket ends at {edge:,.5g} {unit}")
        line = f"M{x:.1f} {_TOP - 4}V{_BOTTOM}"
        shapes.append(tag("path", hint, d=line, stroke=ORANGE, stroke_width=1.5, class_="edge"))
    shapes += _legend({"records": BLUE} | ({"bucket edges": ORANGE} if edges else {}))
    label = unit + (f" (the last bin reaches {longest:,.5g})" if longest > end else "")
    ticks = {tick / end: f"{tick:,.10g}" for tick in round_numbers(end, most=8)}
    return _chart(shapes, ticks, label, f"Records by length in {unit}")


def spread(values: Array) -> Html:
    """A histogram from the least value to the greatest, small enough for a table's cell."""
    bins, height = 30, 20.0
    places = (values - values.min()) / (np.ptp(values) or 1)
    counts = np.histogram(places, bins, (0, 1))[0]
    heights = np.maximum(height * counts / counts.max(), 1.5).tolist()
    bars = (
        tag("rect", x=5 * n, y=height - tall, width=4, height=tall, fill=BLUE)
        for n, tall in enumerate(heights)
        if counts[n]
    )
    box = f"0 0 {5 * bins} {height:g}"
    return tag("svg", *bars, viewBox=box, class_="spread", role="img", aria_label="Histogram")


def padding_curves(padding: Mapping[int, Mapping[str, float]], chosen: int) -> Html:
    """Each axis's share of padding against the number of shapes, with `chosen` ringed."""
    counts = sorted(padding)
    places = {n: 0.04 + 0.92 * math.log(n) / math.log(max(2, counts[-1])) for n in counts}
    top = max(0.01, *(share for shares in padding.values() for share in shares.values())) * 1.05
    shapes = _grid({tick / top: f"{100 * tick:g}%" for tick in round_numbers(top)})
    colours = dict(zip(padding[counts[0]], itertools.cycle((BLUE, GREEN, PURPLE, ORANGE))))
    for axis, colour in colours.items():
        points = {n: (_x(places[n]), _y(padding[n][axis] / top)) for n in counts}
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points.values())
        shapes.append(tag("polyline", points=line, fill="none", stroke=colour, stroke_width=2))
        for n, (x, y) in points.items():
            hint = tag("title", f"{axis}, with {n}: {padding[n][axis]:.1%}")
            shapes.append(tag("circle", hint, cx=x, cy=y, r=3.5, fill=colour))
            if n == chosen:
                shapes.append(tag("circle", cx=x, cy=y, r=7, fill="none", stroke=colour))
    ticks = {place: str(n) for n, place in places.items()}
    label = "shapes (this stream's are ringed)" if chosen in counts else "shapes"
    return _chart([*shapes, *_legend(colours)], ticks, label, "Padding by number of shapes")


def _chart(shapes: list[Html], ticks: dict[float, str], label: str, description: str) -> Html:
    below = [_words(words, _x(place), _BOTTOM + 16, "middle") for place, words in ticks.items()]
    below.append(_words(label, _x(0.5), _BOTTOM + 33, "middle"))
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *shapes, *below, viewBox=box, role="img", aria_label=description)


def _grid(ticks: dict[float, str]) -> list[Html]:
    shapes = []
    for place, words in ticks.items():
        shapes.append(tag("path", d=f"M{_LEFT} {_y(place):.1f}H{_RIGHT}", stroke="#8884"))
        shapes.append(_words(words, _LEFT - 6, _y(place) + 4, "end"))
    return shapes


def _legend(colours: Mapping[str, str]) -> list[Html]:
    shapes, x = [], _LEFT
    for name, colour in colours.items():
        shapes.append(tag("rect", x=x, y=4, width=10, height=10, rx=2, fill=colour))
        shapes.append(_words(name, x + 14, 13, "start"))
        x += 30 + 6.5 * len(name)
    return shapes


def _words(words: str, x: float, y: float, anchor: str) -> Html:
    style = {"font_size": 12, "fill": "currentColor", "opacity": 0.75}
    return tag("text", words, x=x, y=y, text_anchor=anchor, **style)


def round_numbers(end: float, most: int = 5, least: float = 0) -> list[float]:
    """Round numbers from 0 up to `end`, at least `least` apart."""
    power = 10.0 ** math.floor(math.log10(end / most))
    step = max(least, next(power * n for n in (1, 2, 5, 10, 20) if end / (power * n) <= most))
    return [n * step for n in range(int(end / step) + 1)]


def _x(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _y(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)
