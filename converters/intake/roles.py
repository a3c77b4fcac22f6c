"""What a column holds, judged by its cells. A role is taken only on good evidence."""

import re
import shlex
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxtts_data.base.languages import is_language

from .columns import Columns
from .names import is_audio_name, without_suffix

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
_SPEAKER_NAME = re.compile(r"[^\W\d_]+|(p|s|spk|speaker)[-_ ]?\d+", re.IGNORECASE)


def name_columns(columns: Sequence[Cells], audio: int) -> tuple[list[str], bool]:
    """Names the columns of a list that has no header. An empty column gets the name "".

    Returns:
        The likeliest names, and whether the evidence is good enough to use them without asking.
    """
    if audio == 0 and (usual := _sovits_names(columns)):
        return usual, True
    filled = [n for n, cells in enumerate(columns) if n != audio and any(cells)]
    names = {audio: "audio"}
    if len(columns) == 2 and not (filled and _kind(columns[filled[0]]) in ("file", "duration")):
        return [names.get(n, "text") for n in range(2)], True
    kinds = {n: kind for n in filled if (kind := _kind(columns[n]))}
    if free := [n for n in filled if n not in kinds]:
        text = max(free, key=lambda n: _text_likeness(columns[n]))
        names[text] = "text"
        for first, second in (sorted((n, text)) for n in free if n != text):
            if is_normalised(columns[first], columns[second]):
                names |= {first: "raw_text", second: "normalized_text"}
                break
        speakers = [
            n
            for n in free
            if n not in names and _are_speakers(columns[n], columns[text], columns[audio])
        ]
        names |= dict.fromkeys(speakers[:1], "speaker")
    # Without a column of speakers, "JP" or "de" could as well be a speaker's initials.
    sure = sorted(names.get(n) or kinds.get(n, "") for n in filled) in _USUAL_LISTS
    for n in filled:
        if n not in names:
            usable = kinds.get(n, "file") not in ("file", *names.values())
            names[n] = kinds[n] if usable else f"column_{n + 1}"
    return [names.get(n, "") for n in range(len(columns))], sure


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


def _are_speakers(cells: Cells, texts: Cells, paths: Cells) -> bool:
    """Whether a column plainly holds speakers, given the columns of text and of audio."""
    if _are_sentences(cells) or _counts_something(cells, texts):
        return False
    one_for_each_text = len(set(texts)) <= len(set(cells))
    if one_for_each_text and (not _are_sentences(texts) or _most(texts, _PHONES.search)):
        return False  # Either column could be the text.
    if _repeats(cells) or all(map(_is_part_of_path, cells, paths)):
        return True
    # A list of a few lines has no room to repeat a speaker, so the names must look like names.
    if any(
        cell.lower() in _words(text) | {_stem(path)}
        for cell, text, path in zip(cells, texts, paths, strict=True)
    ):
        return False
    if len(cells) <= 2 and _all(cells, r"\d"):
        return True
    # Without letter case or spaces, a sentence in Chinese looks like one name.
    names = (_SPEAKER_NAME.fullmatch(cell) and cell.lower() != cell.upper() for cell in cells)
    return len(cells) <= 6 and all(names)


def _counts_something(cells: Cells, texts: Cells) -> bool:
    """Whether a column counts something of its clip, such as characters, words or frames."""
    if not _all(cells, r"[0-9]{1,12}"):
        return False
    pairs = [(int(cell), text) for cell, text in zip(cells, texts, strict=True) if cell]
    if all(n == len(text) for n, text in pairs):
        return True
    numbers, lengths = [n for n, _ in pairs], [len(text) for _, text in pairs]
    if len(pairs) > 2 and all(n == len(text.split()) for n, text in pairs):
        return True
    if len(set(numbers)) < 3 or len(set(lengths)) < 2:
        return False
    return statistics.correlation(numbers, lengths) > (0.6 if len(pairs) >= 20 else 0.9)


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
    a, b = ({text[n : n + 2].lower() for n in range(len(text))} for text in (raw, normalised))
    return 2 * len(a & b) > min(len(a), len(b)) and 3 * min(len(a), len(b)) > max(len(a), len(b))


def _most(cells: Cells, test: Callable[[str], object]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)


def _all(cells: Cells, form: str) -> bool:
    return all(re.fullmatch(form, cell, re.IGNORECASE) for cell in cells if cell)
