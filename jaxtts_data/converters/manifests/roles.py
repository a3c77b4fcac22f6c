"""What a column holds, judged by its cells. A role is taken only on good evidence."""

import re
import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxtts_data.base.languages import is_language
from jaxtts_data.converters.folders import is_audio_name, without_suffix
from jaxtts_data.converters.manifests.columns import Columns
from jaxtts_data.converters.manifests.misfits import is_phrase, letter_pairs, odd_name_test

Cells = Sequence[str]

_SENTENCE = re.compile(r"[,!?;:。，！？、]|\.$|(\S+\s+){3}|.{131}")
_PHONES = re.compile(r"^\{|[ˈˌː]|[a-z][1-5] [a-z]+[1-5]")
_FILE = re.compile(
    r".*\.(np[yz]|pth?|pkl|txt|lab|json|textgrid|png|bin|mel|f0)|\S*[/\\]\S*\.[a-z]\w{0,7}",
    re.IGNORECASE,
)
# Columns that could be mistaken for speakers: a name for each, and a pattern for its cells.
_LOOKALIKES = {
    "duration": r"[-+]?[\d:]*\d[.,]\d+ ?s?|\d+:\d\d|\d+ ?m?s",
    "rate": r"8000|11025|16000|22050|24000|32000|44100|48000|96000",
    "split": r"train(ing)?|val(id|idation)?|dev|eval|test",
    "gender": r"[mf]|(fe)?male",
    "emotion": r"neutral|happy|sad|angry|anger|fear(ful)?|disgust(ed)?|surprised?|calm|excited",
    "flag": r"true|false",
    "folder": r"([/\\]|[a-z]:[/\\]|\.\.?/).*[^/]|[^/].*[/\\]",
}
# A list is read without asking only if its columns, besides the audio, are one of these sets.
_USUAL_LISTS = (
    ["text"],
    ["normalized_text", "raw_text"],
    ["speaker", "text"],
    ["language", "speaker", "text"],
)
_CHINESE = re.compile("[\u4e00-\u9fff]{2}")
_LETTER = re.compile(r"[^\W\d_]")
_NUMBERED_SPEAKER = r"(p|s|spk|speaker)[-_ ]?\d+"
# A column that never repeats in this many lines holds no speakers.
_LINES_TO_REPEAT = 50


class Naming(NamedTuple):
    """The likeliest names of a list's columns, and whether to use them without asking."""

    names: list[str]
    sure: bool


def name_columns(columns: Sequence[Cells], audio: int, sizes: Sequence[int] = ()) -> Naming:
    """Names the columns of a list that has no header. An empty column gets the name "".

    Args:
        audio: The index of the column of audio.
        sizes: The bytes of the first lines' audio files, or 0 for one that is missing.
    """
    if audio == 0 and (usual := _sovits_names(columns)):
        return Naming(usual, True)
    filled = [n for n, cells in enumerate(columns) if n != audio and any(cells)]
    if len(columns) == 2:
        other = _only_column(columns[1 - audio]) or f"column_{2 - audio}"
        return Naming(["audio" if n == audio else other for n in range(2)], other == "text")
    names = {audio: "audio"}
    kinds = {n: kind for n in filled if (kind := _kind(columns[n]))}
    if len(filled) == 2 and kinds.get(filled[0]) == "gender":
        del kinds[filled[0]]  # A corpus of two voices often calls them "male" and "female".
    doubt = False
    if free := [n for n in filled if n not in kinds]:
        text = max(free, key=lambda n: _text_likeness(columns[n]))
        names[text] = "text"
        for first, second in (sorted((n, text)) for n in free if n != text):
            if is_normalised(columns[first], columns[second]):
                names |= {first: "raw_text", second: "normalized_text"}
                break
        for n in (n for n in free if n not in names):
            cells = columns[n]
            if not _may_be_speakers(cells, columns[text], columns[audio], sizes):
                continue
            # Trainers put the speaker before the text. After it, people note anything.
            mostly_filled = 2 * sum(map(bool, cells)) >= len(cells)
            plain = (n < text and mostly_filled) or _show_speakers(cells, columns[audio])
            if plain or (mostly_filled and _most(cells, _LETTER.search)):
                names[n], doubt = "speaker", not plain
                break
    # Without a column of speakers, "JP" or "de" could as well be a speaker's initials.
    sure = sorted(names.get(n) or kinds.get(n, "") for n in filled) in _USUAL_LISTS
    for n in filled:
        if n not in names:
            usable = kinds.get(n, "file") not in ("file", *names.values())
            names[n] = kinds[n] if usable else f"column_{n + 1}"
    return Naming([names.get(n, "") for n in range(len(columns))], sure and not doubt)


def column_flags(
    rows: Sequence[Mapping[str, Any]],
    columns: Columns,
    is_clip: Callable[[str], bool] = is_audio_name,
) -> str:
    """The flags that would name the audio and text columns which these entries seem to have."""
    keys = dict.fromkeys(key for row in rows for key in row)
    roles = {role: key for role, key in columns.roles(keys).items() if key in keys}
    texts = {
        key: cells
        for key in keys
        if key and (cells := [row[key] for row in rows if isinstance(row.get(key), str)])
    }
    flags = []
    if "audio" not in roles and columns.audio_column != "none":
        clips = [key for key, cells in texts.items() if _most(cells, is_clip)]
        if not clips:
            return ""
        roles["audio"] = clips[0]
        flags += ["--audio-column", clips[0]]
    if "text" not in roles and columns.text_column != "none":
        free = [key for key in texts if key not in roles.values() and not _kind(texts[key])]
        flags += [
            "--text-column",
            max(free, key=lambda k: _text_likeness(texts[k]), default="none"),
        ]
    return shlex.join(flags)


def is_normalised(raw: Cells, normalised: Cells) -> bool:
    """Whether the second column is the first with its numbers and abbreviations spelled out."""
    pairs = [(a, b) for a, b in zip(raw, normalised, strict=True) if a and b]
    is_text = _are_sentences(raw) or _most(raw, lambda cell: " " in cell)
    if is_text and len(pairs) < len(raw):  # Only lines that need it have a second text.
        alike = sum(spells_out(a, b) for a, b in pairs)
    else:
        alike = sum(_overlap(a, b) for a, b in pairs)
    return 2 * alike >= len(pairs) > 0


def spells_out(raw: str, normalised: str) -> bool:
    """Whether a text could be the normalised form of another, which is known to be a transcript."""
    loses_digits = bool(re.search(r"\d", raw)) and not re.search(r"\d", normalised)
    keeps_words = 2 * len(_words(raw) & _words(normalised)) >= len(_words(raw)) > 0
    grows = len(normalised) > len(raw)
    return _overlap(raw, normalised) or (grows and (loses_digits or keeps_words))


def _sovits_names(columns: Sequence[Cells]) -> list[str] | None:
    """Names the columns if they are `path|speaker|language|text`, or else returns None.

    GPT-SoVITS, Bert-VITS2 and MeloTTS use this list. Their cleaning step adds three more columns.
    """
    cleaned = len(columns) == 7 and _all(columns[5], r"[\d ]+") and _all(columns[6], r"[\d ]+")
    if (len(columns) != 4 and not cleaned) or not _most(columns[2], is_language):
        return None
    _, speakers, _, texts = columns[:4]
    if (
        _kind(speakers) in ("file", "duration", "rate", "folder")
        or _kind(texts)
        or _counts_something(speakers, texts)
    ):
        return None
    if _text_likeness(speakers) > _text_likeness(texts):
        return None
    return ["audio", "speaker", "language", "text", "phones", "tones", "word2ph"][: len(columns)]


def _kind(cells: Cells) -> str:
    """A name for a column that plainly holds neither text nor speakers, or else ""."""
    if _most(cells, lambda cell: is_audio_name(cell) or _FILE.fullmatch(cell)):
        return "file"
    if all(is_language(cell) for cell in cells if cell):
        return "language"
    if _all(cells, r"[\d.]+") and any(re.fullmatch(r"\d*\.\d+", cell) for cell in cells):
        return "duration"  # A spreadsheet writes 2.0 as 2.
    return next((name for name, form in _LOOKALIKES.items() if _all(cells, form)), "")


def _text_likeness(cells: Cells) -> tuple[bool, ...]:
    """A sort key: the column with the greatest is the likeliest to be the transcript."""
    varied = not _repeats(cells)
    return (
        _are_sentences(cells) and varied and not _most(cells, _PHONES.search),
        varied and _most(cells, _CHINESE.search),  # Chinese wins over its pinyin.
        _are_sentences(cells),
        not _all(cells, r"[\d ]+"),
        varied,
    )


def _only_column(cells: Cells) -> str:
    """The name for the one column beside the audio, or "" for numbers and files."""
    filled, kind = [cell for cell in cells if cell], _kind(cells)
    if not filled:
        return "text"
    if kind in ("file", "duration") or _most(filled, str.isdecimal):
        return kind if kind == "duration" else ""
    are_names = not _are_sentences(filled) and not _most(filled, _is_spoken)
    return (kind or "speaker") if are_names and len(filled) >= 3 and _repeats(filled) else "text"


def _is_spoken(cell: str) -> bool:
    """Whether a cell is several words, or is too long for a name in a script without spaces."""
    return is_phrase(cell) or (len(cell) > 4 and _has_no_case(cell))


def _has_no_case(cell: str) -> bool:
    return not cell.isascii() and cell.lower() == cell.upper()


def _may_be_speakers(cells: Cells, texts: Cells, paths: Cells, sizes: Sequence[int]) -> bool:
    """Whether a column holds names, and nothing shows that they are not the speakers'."""
    is_odd = odd_name_test(cells)
    cells = ["" if is_odd(cell) else cell for cell in cells]
    if _are_sentences(cells) or _counts_something(cells, texts) or _tracks(cells, sizes):
        return False
    one_for_each_text = len(set(texts)) <= len(set(cells))
    if one_for_each_text and (not _are_sentences(texts) or _most(texts, _PHONES.search)):
        return False  # Either column could be the text.
    if _repeats(texts) and 2 < len(set(texts)) == len(set(cells)) == len(
        set(zip(cells, texts, strict=True))
    ):
        return False  # It numbers the sentences, which several people read.
    if _repeats(cells) or all(map(_is_part_of_path, cells, paths)):
        return True
    # A short list has no room to repeat a speaker, so the names must look like names.
    if _most(cells, _has_no_case):
        return False  # Without letter case or spaces, a sentence in Chinese looks like one name.
    echoes = sum(
        cell.lower() == _stem(path) or bool(_words(cell) & _words(text))
        for cell, text, path in zip(cells, texts, paths, strict=True)
    )
    return 2 * echoes < len(cells) and not _numbers_the_lines(cells)


def _show_speakers(cells: Cells, paths: Cells) -> bool:
    """Whether names are part of their clips' paths, or are small ids from 0, as StyleTTS's are."""
    is_odd = odd_name_test(cells)
    named = [(c, path) for c, path in zip(cells, paths, strict=True) if c and not is_odd(c)]
    are_ids = "0" in cells and "" not in cells and _all([c for c, _ in named], r"\d{1,3}")
    return are_ids or all(_is_part_of_path(cell, path) for cell, path in named)


def _numbers_the_lines(cells: Cells) -> bool:
    """Whether each line has a cell of its own: 1, 2, 3, or utt0, utt1, utt2, or very many."""
    if len(set(cells)) < len(cells) or len(cells) <= 2:
        return False
    if len(cells) >= _LINES_TO_REPEAT:
        return True
    digits = [re.sub(r"[^0-9]", "", cell)[-12:] for cell in cells]
    steps = {int(number or -9) - place for place, number in enumerate(digits)}
    return steps in ({0}, {1}) and not _all(cells, _NUMBERED_SPEAKER)


def _counts_something(cells: Cells, texts: Cells) -> bool:
    """Whether a column counts its texts' characters or words, or grows with them."""
    if not _all(cells, r"[0-9]{1,12}"):
        return False
    pairs = [(int(cell), text) for cell, text in zip(cells, texts, strict=True) if cell]
    if all(n == len(text) for n, text in pairs):
        return True
    if len(pairs) > 2 and all(n == len(text.split()) for n, text in pairs):
        return True
    return _tracks(cells, [len(text) for text in texts])


def _tracks(cells: Cells, lengths: Sequence[int]) -> bool:
    """Whether a column's numbers grow with these lengths. The fewer lines, the closer they must."""
    if not _all(cells, r"[0-9]{1,12}"):
        return False
    pairs = [(int(cell), n) for cell, n in zip(cells, lengths, strict=False) if cell and n]
    numbers, lengths = [number for number, _ in pairs], [n for _, n in pairs]
    if len(set(numbers)) < 3 or len(set(lengths)) < 2:
        return False
    enough = 0.6 if len(pairs) >= 20 else 0.85 if len(pairs) >= 8 else 0.95
    return statistics.correlation(numbers, lengths) > enough


def _is_part_of_path(cell: str, path: str) -> bool:
    """Whether a name is one of the clip's folders, or starts its name, as in 19/19_001.wav."""
    *folders, name = re.split(r"[/\\]", path)
    return bool(cell) and (cell in folders or name.startswith((f"{cell}_", f"{cell}-")))


def _stem(path: str) -> str:
    return without_suffix(re.split(r"[/\\]", path)[-1]).lower()


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _repeats(cells: Cells) -> bool:
    """Whether at least a third of the cells repeat an earlier one."""
    filled = [cell for cell in cells if cell]
    return 3 * len(set(filled)) <= 2 * len(filled)


def _are_sentences(cells: Cells) -> bool:
    """Whether over a quarter of the cells have punctuation, four words, or great length."""
    filled = [cell for cell in cells if cell]
    return 4 * sum(bool(_SENTENCE.search(cell)) for cell in filled) > len(filled)


def _overlap(raw: str, normalised: str) -> bool:
    """Whether the shorter shares most of its letter pairs with the longer, and is no mere name."""
    a, b = letter_pairs(raw), letter_pairs(normalised)
    return 2 * len(a & b) > min(len(a), len(b)) and 3 * min(len(a), len(b)) > max(len(a), len(b))


def _most(cells: Cells, test: Callable[[str], object]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)


def _all(cells: Cells, form: str) -> bool:
    return all(re.fullmatch(form, cell, re.IGNORECASE) for cell in cells if cell)
