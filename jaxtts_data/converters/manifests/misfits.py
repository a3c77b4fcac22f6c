"""Finding lines whose text holds the separator, although their number of cells would do.

Both `a|She sold|the old boat.` and `a|ann|Hello.` have three cells. Only the other lines of the
file tell them apart.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from jaxtts_data.converters.folders import is_audio_name
from jaxtts_data.converters.manifests.columns import ROLES
from jaxtts_data.converters.manifests.quotes import COMMON_IN_TEXT

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+")
_ABBREVIATION = re.compile(r"\b[^\W\d_]{1,4}\.|\b[A-Z]{2,5}\b")


def are_few(count: int, lines: int) -> bool:
    """Whether so many lines can be slips, and are not simply how the file is written."""
    return count <= max(1, lines // 5) and count < lines


def is_cut(raw: str, normalised: str) -> bool:
    """Whether two cells are the halves of one text, and not a text and its normalised form."""
    words = _WORD.findall(_ABBREVIATION.sub(" ", raw).lower())
    kept = set(_WORD.findall(normalised.lower()))
    lost = sum(word not in kept for word in words)
    units = bool(re.search(r"\d", raw))  # "5 km" becomes "five kilometres".
    if not normalised or 2 * lost <= len(words) or lost <= units:
        return False
    pairs = letter_pairs(raw)  # Marks of stress or accents change words, but few of their letters.
    return 3 * len(pairs & letter_pairs(normalised)) < 2 * len(pairs)


def letter_pairs(text: str) -> set[str]:
    return {text[n : n + 2].lower() for n in range(len(text))}


def odd_name_test(names: Sequence[str]) -> Callable[[str], bool]:
    """A test for a cell that is a piece of text in this column of speakers.

    It occurs only once, and is a phrase among names, or a word among numbered names.
    """
    counts = Counter(filter(None, names))
    signs = [
        sign
        for sign in (is_phrase, _has_no_digit)
        if are_few(sum(n for name, n in counts.items() if sign(name)), counts.total())
    ]
    signs = signs if counts.total() > 2 else []
    return lambda name: bool(name) and counts[name] <= 1 and any(sign(name) for sign in signs)


def unshifted_test(
    keys: Sequence[str], regular: Iterable[Sequence[str]]
) -> Callable[[Sequence[str]], bool]:
    """A test for a line with a spare separator at its end: are its cells in their columns?

    They are if each cell after the text, but for its digits, is in that column of a regular line.
    """
    texts = [n for n, key in enumerate(keys) if key in ROLES["text"]] or [0]
    after = range(texts[0] + 1, len(keys))
    seen = {(n, _without_digits(cells[n])) for cells in regular for n in after if n not in texts}
    return lambda cells: all(
        not is_cut(cells[texts[0]], cells[n])
        if n in texts
        else (n, _without_digits(cells[n])) in seen
        for n in after
    )


def has_punctuation(line: str, separator: str) -> bool:
    """Whether a comma or a semicolon outside quotes stands between words as it does in prose.

    In `a.wav,Oh, no,` the second comma is the text's own, and the line only seems to be padded.
    A line with a space after every separator shows nothing.
    """
    if separator not in COMMON_IN_TEXT:
        return False
    cells = re.sub('"[^"]*"', '""', line).split(separator)
    if all(cell.startswith(" ") for cell in cells[1:] if cell.strip()):
        return False
    return any(
        before[-1:].isalpha() and not is_audio_name(before) and re.match(r" [^\W\d]", after)
        for before, after in itertools.pairwise(cells)
    )


def is_phrase(cell: str) -> bool:
    """Whether a cell is like "She sold" or "Well,", and not like "Mary Ann"."""
    return bool(re.search("[,!?。，！？、]", cell)) or (" " in cell and not cell.istitle())


def _has_no_digit(cell: str) -> bool:
    return not re.search(r"\d", cell)


def _without_digits(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)
