"""`preview`: one self-contained page for a corpus or a stream."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import jaxtts_data as jd
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.html import Html, dim, join, styled, tag, text, titled
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted, some_of
from jaxtts_data.commands.preview import suspects
from jaxtts_data.commands.preview.cards import record_card
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.overview import corpus_html
from jaxtts_data.storage.disk import StrPath, replacing
from jaxtts_data.storage.urls import locate

if TYPE_CHECKING:
    from jaxtts_data.batches.batches import Batches

_HEADINGS = {
    "corpus": "Corpus",
    "report": "Buckets and padding",
    "rows": "Look and listen",
    "suspects": "Records that look wrong",
}
_MOST_CARDS, _MOST_IDS = 4, 40
# Even if a string were ever to escape, the browser would run nothing and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_PAGE_STYLE = ":root{color-scheme:light dark}body{margin:32px auto;padding:0 20px;max-width:1080px}"


@dataclass(frozen=True, repr=False)
class Preview:
    """A notebook shows it whole, or any one of its `parts`.

    Attributes:
        parts: The HTML of "corpus", "report" (for a stream), "rows" and "suspects".
        suspects: The ids of all the records that look wrong, by reason.
        checked: A sentence on which records were checked.
    """

    title: str
    parts: dict[str, Html]
    suspects: dict[str, list[str]]
    checked: str

    @property
    def html(self) -> str:
        """The whole page."""
        head = tag(
            "head",
            tag("meta", charset="utf-8"),
            tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
            tag("meta", name="viewport", content="width=device-width,initial-scale=1"),
            tag("title", self.title),
            tag("style", Html(_PAGE_STYLE)),
        )
        links = tag("nav", *(tag("a", _HEADINGS[name], href=f"#{name}") for name in self.parts))
        body = Html(styled(self._body(links)))
        return "<!DOCTYPE html>\n" + tag("html", head, tag("body", body), lang="en")

    def _repr_html_(self) -> str:
        return styled(self._body())

    def _body(self, links: str = "") -> Html:
        sections = (
            tag("section", tag("h2", _HEADINGS[name]), part, id=name)
            for name, part in self.parts.items()
        )
        return join([tag("h1", text(self.title)), links, *sections])

    def __repr__(self) -> str:
        found = (f"  {why}: {len(ids):,} ({some_of(ids, 3)})" for why, ids in self.suspects.items())
        return "\n".join([self.checked + (" These look wrong:" if self.suspects else ""), *found])


def preview(
    source: "Corpus | Batches | StrPath",
    out: StrPath | None = None,
    *,
    step: int = 0,
    rows: int = 6,
    sample: int = 500,
) -> Preview:
    """Makes a page that shows a corpus, and what a recipe makes of it. It needs no network.

    Args:
        source: A corpus or its folder, or `Batches` to see their buckets and rows too.
        out: An `.html` file to write.
        step: Whose rows to show. Without a recipe, records are shown in order, `rows` a step.
        rows: The most rows to show.
        sample: The most records to read in search of clipping, silence and damage.
    """
    step, rows, sample = whole("step", step, 0), whole("rows", rows), whole("sample", sample, 0)
    path = None if out is None else _destination(out)
    if isinstance(source, str | os.PathLike):
        source = Corpus(source)
    if isinstance(source, Corpus):
        corpus, parts = source, {"rows": _records(source, step, rows)}
    elif isinstance(source, jd.Batches):
        # These are imported late because they load JAX, which a corpus alone does not need.
        from jaxtts_data.batches.batches import stream_of
        from jaxtts_data.batches.report import COMPARED_SHAPES, report_html
        from jaxtts_data.commands.preview.step import rows_html

        corpus, shown = stream_of(source).stages[-1].plan.corpus, rows_html(source, step, rows)
        parts = {"report": report_html(source.report(COMPARED_SHAPES)), "rows": shown}
    else:
        raise OptionError(f"preview takes a Corpus, its folder, or Batches, not {source!r}.")
    findings, checked = suspects.find(corpus, sample)
    ids = {f.reason: corpus.column("id").take(f.positions).to_pylist() for f in findings}
    listed = [_finding(corpus, finding, ids[finding.reason]) for finding in findings]
    verdict = tag("p", "Nothing looks wrong.") if not findings and "audio" in corpus.arrays else ""
    page = Preview(
        title=", ".join(dict.fromkeys(p.folder.location.name for p in view_of(corpus).parts)),
        parts={
            "corpus": corpus_html(view_of(corpus)),
            **parts,
            "suspects": join([dim(checked), verdict, *listed]),
        },
        suspects=ids,
        checked=checked,
    )
    if path:
        with replacing(path) as temporary:
            # A folder's name need not be Unicode.
            temporary.write_text(page.html, encoding="utf-8", errors="replace")
    return page


def _destination(out: StrPath) -> Path:
    if not isinstance(path := locate(out).for_users(), Path):
        raise OptionError(f"Cannot write the page to {path}. Name a file on a disk.")
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise OptionError(f"Cannot write the page to {out}. Name a file that ends in .html.")
    if not path.parent.is_dir():
        raise OptionError(f"Cannot write {out}: the folder {path.parent} does not exist. Make it.")
    return path


def _records(corpus: Corpus, step: int, rows: int) -> Html:
    if not len(corpus):
        raise OptionError("The corpus is empty. Check what was selected from it.")
    positions = np.arange(len(corpus))[step * rows :][:rows].tolist()
    if not positions:
        last = (len(corpus) - 1) // rows
        raise OptionError(f"There is no step {step}: at {rows} records a step, the last is {last}.")
    summary = f"Records {positions[0]:,} to {positions[-1]:,} of {len(corpus):,}, as stored."
    return join([dim(summary), *(record_card(corpus, position) for position in positions)])


def _finding(corpus: Corpus, finding: suspects.Finding, ids: list[str]) -> Html:
    shown = zip(finding.positions[:_MOST_CARDS].tolist(), finding.values, strict=False)
    cards = [record_card(corpus, n, [finding.caption.format(value)]) for n, value in shown]
    if rest := ids[_MOST_CARDS:]:
        cards.append(dim("Also ", text(some_of(rest, _MOST_IDS))))
    return titled(f"{finding.reason}: {counted(len(ids), 'record')}", dim(finding.why), *cards)
