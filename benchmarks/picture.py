"""Draws what buckets do: `python -m benchmarks.picture` writes docs/padding.svg.

Both halves are real plans of one epoch of the built-in corpus, with one shape and with four.
"""

import tempfile
from pathlib import Path

import jaxtts_data as jd
from jaxtts_data.base.html import BLUE, ORANGE, Html, tag
from jaxtts_data.base.wording import counted

ROWS, STEPS = 8, 4
_PANEL, _GAP, _ROW, _TOP = 330, 40, 5, 28
_BATCH = ROWS * _ROW + 9
# This grey has a contrast of about 4 to 1 on both white and black.
_GREY = "#7b828c"


def words(content: str, x: float, y: float, **style: object) -> Html:
    return tag("text", content, x=x, y=y, fill=_GREY, **style)


def panel(corpus: jd.Corpus, shapes: int, left: int) -> list[Html]:
    recipe = jd.recipes.TextToSpeech()
    batches = jd.Batches(corpus, recipe, batch_size=ROWS, max_shapes=shapes, epochs=1)
    scale = (_PANEL - 48) / batches.buckets[-1]["samples"]
    padding = batches.report().padding["samples"]
    title = f"{counted(len(batches.shapes), 'shape')}: {padding:.0%} padding"
    parts = [words(title, left + 48, 16, font_size=15, font_weight=600)]
    for step in range(STEPS):
        batch, top = batches[step], _TOP + step * _BATCH
        parts.append(words(f"step {step}", left, top + ROWS * _ROW / 2 + 3))
        lengths = batch["audio_lengths"] * batch["example_mask"]
        for row, length in enumerate(sorted(lengths.tolist(), reverse=True)):
            line = {"y": top + row * _ROW, "height": _ROW - 1}
            real, spare = length * scale, (batch["audio"].shape[1] - length) * scale
            parts.append(tag("rect", x=left + 48, width=real, fill=BLUE, **line))
            parts.append(tag("rect", x=left + 48 + real, width=spare, fill=ORANGE, **line))
    return parts


def picture(corpus: jd.Corpus) -> str:
    width, bottom = 2 * _PANEL + _GAP, _TOP + STEPS * _BATCH + 12
    parts = [*panel(corpus, 1, 0), *panel(corpus, 4, _PANEL + _GAP)]
    for x, name, colour in ((48, "audio", BLUE), (118, "padding", ORANGE)):
        parts.append(tag("rect", x=x, y=bottom - 9, width=10, height=10, fill=colour))
        parts.append(words(name, x + 15, bottom))
    caption = "The built-in corpus in batches of 8. Each shape is one compilation."
    parts.append(words(caption, width, bottom, text_anchor="end"))
    return tag(
        "svg",
        tag("title", "Buckets put clips of similar lengths in one batch, which cuts padding."),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {bottom + 6}",
        width=width,
        font_family="system-ui,sans-serif",
        font_size=12,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = jd.converters.synthesize(Path(scratch, "source"))
        jd.converters.convert(source, Path(scratch, "corpus"), workers=0)
        svg = picture(jd.Corpus(Path(scratch, "corpus")))
    (Path(__file__).parent.parent / "docs/padding.svg").write_text(svg + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
