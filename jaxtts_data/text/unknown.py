"""Names the characters for which records were excluded."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from jaxtts_data.base.audio import Array
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.text.adapter import Adapter
from jaxtts_data.text.cache import texts_in_pieces
from jaxtts_data.text.characters import CharacterTokenizer
from jaxtts_data.text.dlas import DLASTokenizer
from jaxtts_data.text.xtts import XTTSTokenizer

_SAMPLE_RECORDS = 200
_MOST_NAMED = 40


def unknown_characters(
    corpus: Corpus,
    adapter: Adapter,
    reserved: frozenset[int],
    positions: Array,
    column: str = "text",
) -> str:
    """A sentence on the characters of the first few records that get a reserved id."""
    tokenizer, words = adapter.tokenizer, Counter[tuple[str, str]]()
    for text, language in _texts(corpus, column, positions):
        if isinstance(tokenizer, CharacterTokenizer | DLASTokenizer | XTTSTokenizer):
            text = tokenizer.clean(text, language)
        words.update((word, language) for word in re.findall(r"\S+|\s", text))

    @functools.cache
    def is_unknown(text: str, language: str) -> bool:
        if isinstance(tokenizer, DLASTokenizer | XTTSTokenizer):  # It is cleaned already.
            return not reserved.isdisjoint(tokenizer.vocabulary.encode(text))
        return not reserved.isdisjoint(adapter.attempt(text, language)[0].tolist())

    found = Counter[str]()
    for (word, language), count in words.items():
        # If even an empty text gets a reserved id, no character is to blame.
        if is_unknown(word, language) and not is_unknown("", language):
            found.update(c for c in word * count if is_unknown(c, language))
    if not found:
        ids = some_of(sorted(reserved))
        return f"No single character is unknown, but a word or a mark has one of the ids {ids}."
    sentence = f"Unknown characters: {some_of(dict(found.most_common()), _MOST_NAMED)}."
    if isinstance(tokenizer, CharacterTokenizer):
        case = "" if tokenizer.lowercase else ", lowercase=False"
        make = f'CharacterTokenizer.from_texts(corpus.column("{column}"){case})'
        return f"{sentence} Make a tokenizer that knows them with {make}."
    return sentence


def refused_characters(
    corpus: Corpus, adapter: Adapter, positions: Array, column: str = "text"
) -> str:
    """A sentence on the characters that are refused alone, or "" if the cause is another."""
    texts = _texts(corpus, column, positions)
    seen = Counter((c, language) for text, language in texts for c in text)
    usable = {code for code in {code for _, code in seen} if not adapter.attempt("a", code)[1]}
    found = [
        character
        for (character, language), _ in seen.most_common()
        if language in usable and adapter.attempt(f"a{character}", language)[1]
    ]
    return f"Refused characters: {some_of(dict.fromkeys(found), _MOST_NAMED)}." if found else ""


def _texts(corpus: Corpus, column: str, positions: Array) -> Iterator[tuple[str, str]]:
    """The first few records' texts and languages, without holding a whole column."""
    wanted = defaultdict(list)
    for position in positions[:_SAMPLE_RECORDS]:
        folder, place = corpus.view.locate(int(position))
        wanted[folder].append(place)
    for folder, places in wanted.items():
        start = 0
        for texts, languages in texts_in_pieces(folder, column):
            for place in places:
                if start <= place < start + len(texts):
                    yield texts[place - start].as_py(), languages[place - start].as_py()
            start += len(texts)
            if start > max(places):
                break
