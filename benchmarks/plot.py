"""A race's rates as an SVG bar chart that suits light and dark pages."""

from collections.abc import Mapping
from html import escape

from .harness import Rate

_LEFT, _WIDTH, _ROW = 170, 440, 30


def bars(rates: Mapping[str, Rate]) -> str:
    """A bar for each median, and a line from the slowest round to the fastest."""
    scale = _WIDTH / max(max(rate.rounds) for rate in rates.values())
    parts = []
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda item: -item[1].median)):
        y, low, high = _ROW * row + 20, min(rate.rounds) * scale, max(rate.rounds) * scale
        width = rate.median * scale
        colour = "#3d85d8" if name.startswith("jaxtts_data") else "#b3bac2"
        parts += [
            f'<text x="{_LEFT - 10}" y="{y + 5}" text-anchor="end">{escape(name)}</text>',
            f'<path d="M{_LEFT} {y}h{width:.0f}" stroke="{colour}" stroke-width="20"/>',
            f'<path d="M{_LEFT + low:.0f} {y}H{_LEFT + high:.0f}" stroke="#5f6771"/>',
            f'<text x="{_LEFT + high + 8:.0f}" y="{y + 5}">{rate.median:,.0f} clips/s</text>',
        ]
    size = f'width="{_LEFT + _WIDTH + 120}" height="{_ROW * len(rates) + 10}"'
    style = 'font-family="sans-serif" font-size="14" fill="#79828c"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"]
    )
