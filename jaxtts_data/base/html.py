"""Tables and plots as HTML with inline SVG, and no scripts. Every plain string is escaped."""

import html
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from jaxtts_data.base.audio import Array

BLUE, ORANGE, GREEN, PURPLE = "#3b82d6", "#e07b1a", "#23a077", "#a465d8"

# A chart's size, and the edges of what is plotted in it.
_WIDTH, _HEIGHT = 520, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 52.0, 508.0, 26.0, 192.0
_BINS = 60

_LONGEST_TEXT = 600
# Browsers drop or hide control characters, which a transcript's owner needs to see.
_CONTROLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}

# Text takes the colour of its page, and the rest is translucent, so it suits any notebook's theme.
_STYLE = """
.jd{font:14px/1.5 system-ui,sans-serif;max-width:1080px;--line:#8884;--wash:#8881}
.jd *{box-sizing:border-box}
.jd h1{font-size:26px;margin:0;overflow-wrap:anywhere}
.jd h2{font-size:19px;margin:36px 0 12px;padding-bottom:6px;border-bottom:1px solid var(--line)}
.jd h3{font-size:14px;margin:16px 0 6px}
.jd p{margin:6px 0;overflow-wrap:anywhere}
.jd nav a{margin-right:18px;color:#3b82d6;text-decoration:none}
.jd .dim{opacity:.7;font-size:13px;font-weight:400}
.jd .text{white-space:pre-wrap;overflow-wrap:anywhere;unicode-bidi:isolate}
.jd .tiles{display:flex;flex-wrap:wrap;gap:10px;margin:10px 0}
.jd .tiles div{flex:1 1 110px;padding:10px 14px;border-radius:8px;background:var(--wash)}
.jd .tiles b{display:block;font-size:21px;white-space:nowrap}
.jd .columns{display:grid;gap:0 32px;grid-template-columns:repeat(auto-fit,minmax(300px,1fr))}
.jd .columns>*{min-width:0;max-width:640px}
.jd .scroll{overflow-x:auto}
.jd table{border-collapse:collapse;width:100%;font-size:13px;font-variant-numeric:tabular-nums}
.jd th,.jd td{padding:4px 10px;text-align:left;border-bottom:1px solid var(--line)}
.jd th{font-weight:600}.jd .number{text-align:right;white-space:nowrap}
.jd td.words:first-child{min-width:10em}
.jd .bar{height:8px;min-width:1px;border-radius:2px;background:#3b82d6}
.jd td:has(.bar){width:25%}
.jd svg{display:block;width:100%}
.jd svg.spread{width:150px;border-bottom:1px solid var(--line)}
.jd .note{padding:6px 12px;border-left:3px solid #e07b1a;background:var(--wash)}
.jd .card{margin:12px 0;padding:10px 14px;border:1px solid var(--line);border-radius:8px}
.jd .flag{margin-left:8px;padding:1px 8px;border-radius:9px;font-size:12px;background:#e07b1a44}
.jd .track{display:flex;flex-wrap:wrap;gap:4px 14px;margin:8px 0}
.jd .track>:first-child{flex:0 0 240px;overflow-wrap:anywhere}
.jd .track>:last-child{flex:1 1 300px;min-width:0}
.jd code{font:600 13px ui-monospace,monospace;background:none;padding:0}
.jd audio{display:block;width:240px;height:32px;margin-top:4px}
.jd .strip{position:relative;height:72px;border-radius:4px;overflow:hidden;
background:repeating-linear-gradient(135deg,#8885 0 2px,#8881 2px 8px)}
.jd .strip img{display:block;height:100%;max-width:none;margin:0}
.jd .mark{position:absolute;top:0;bottom:0;border:2px solid #4be3c0;background:#4be3c022}
.jd .strip span{position:absolute;top:0;padding:0 5px;font-size:11px;white-space:nowrap;
background:#4be3c0;color:#000}
.jd .spans,.jd .ruler{position:relative;font-size:11px;overflow:hidden}
.jd .spans span{position:absolute;height:16px;line-height:16px;text-indent:2px;white-space:nowrap;
background:#3b82d633;box-shadow:inset 1px 0 #3b82d6}
.jd .ruler{height:16px;opacity:.7}
.jd .ruler span{position:absolute;padding-left:3px;white-space:nowrap;border-left:1px solid}
"""


class Html(str):
    """Markup that is safe as it is. A notebook shows it."""

    def _repr_html_(self) -> str:
        return styled(self)

    def __repr__(self) -> str:
        return f"<{len(self):,} characters of HTML>"


def styled(body: Html) -> str:
    """Markup together with its style sheet, ready for a notebook or a page."""
    # The other two classes keep MathJax from reading dollar signs as formulas.
    wrapped = tag("div", body, class_="jd tex2jax_ignore mathjax_ignore")
    return f"<style>{_STYLE}</style>{wrapped}"


def join(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """An element. In attributes' names, `class_` is `class` and `font_size` is `font-size`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_attribute(value)}"'
        for key, value in attributes.items()
    )
    end = "" if name in ("img", "meta") else f"</{name}>"
    return Html(f"<{name}{listed}>{join(children)}{end}")


def text(value: str) -> Html:
    """A user's words, in their own direction. Very long ones are cut, and say so."""
    more = len(value) - _LONGEST_TEXT
    shown = value[:_LONGEST_TEXT] + (f"… ({more:,} more characters)" if more > 0 else "")
    return tag("span", shown, class_="text", dir="auto")


def dim(*words: str) -> Html:
    return tag("p", *words, class_="dim")


def note(words: str) -> Html:
    return tag("p", text(words), class_="note")


def titled(title: str, *children: str) -> Html:
    return tag("div", tag("h3", title), *children)


def columns(*children: str) -> Html:
    return tag("div", *children, class_="columns")


def tiles(figures: dict[str, str]) -> Html:
    """Headline figures, by their labels."""
    made = (tag("div", tag("b", figure), label) for label, figure in figures.items())
    return tag("div", *made, class_="tiles")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Sequence[int]) -> Html:
    """A table whose columns at `numbers` are aligned on the right."""

    def line(kind: str, cells: Sequence[str]) -> Html:
        styles = ("number" if n in numbers else "words" for n in range(len(cells)))
        return tag("tr", *(tag(kind, c, class_=s) for c, s in zip(cells, styles, strict=True)))

    lines = [line("th", header), *(line("td", row) for row in rows)]
    return tag("div", tag("table", *lines), class_="scroll")


def bar(share: float) -> Html:
    return tag("div", class_="bar", style=f"width:{share:.1%}")


def _escape(value: str) -> str:
    return html.escape(value.translate(_CONTROLS))


def _attribute(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else html.escape(str(value))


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
