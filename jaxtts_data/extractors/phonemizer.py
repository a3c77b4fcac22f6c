"""New text as the phone ids that a corpus holds, which is what a trained model needs."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtts_data.base.errors import CorpusError, OptionError
from jaxtts_data.base.languages import base_language, language_code
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus import methods
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.provenance import PHONES
from jaxtts_data.extractors import phone_ids
from jaxtts_data.extractors.contract import Failure
from jaxtts_data.extractors.phones import spelled_out
from jaxtts_data.extractors.pronunciation import arpabet, english
from jaxtts_data.extractors.pronunciation.clauses import MARKS, PUNCTUATION, plain, unreadable
from jaxtts_data.extractors.pronunciation.lexicon import key, read
from jaxtts_data.extractors.pronunciation.reader import Reader
from jaxtts_data.extractors.times import PAUSE
from jaxtts_data.text.tokenizer import UnsupportedTextError

_NOT_OF_TEXT = ("pocketsphinx ", "vocabulary ")


class Phonemizer:
    """Reads any text as `compute phones` or `compute alignment` read a corpus's.

    It holds no reference to the corpus, so it can be pickled and kept with a checkpoint.

    Args:
        corpus: One whose `phone_id` was computed.
        lexicon: Where the corpus's lexicon is now, if it has moved. For phones from TextGrids, the
            dictionary that they were aligned with.

    Attributes:
        vocabulary: Each phone's id.

    Raises:
        CorpusError: if it would read text otherwise than the corpus's was read.
    """

    def __init__(self, corpus: Corpus, *, lexicon: str | Path | None = None) -> None:
        how = _method(corpus)
        options, metadata = how["options"], corpus.metadata
        self.vocabulary: dict[str, int] = dict(metadata[phone_ids.METADATA_KEY])
        self._is_aligned = how["extractor"] == "alignment"
        self._is_given = bool(options.get("textgrids"))
        self._separator = options.get("word_separator")
        self._lexicon = read(lexicon or options.get("lexicon"))
        self._reader = Reader(self._lexicon, ipa=bool(options.get("ipa")))
        self._languages = phone_ids.languages(corpus) if not self._is_given else []
        self._versions = {name: metadata[name] for name in metadata if name.endswith("_version")}
        self._checked: set[str] = set()
        if self._is_given and not lexicon:
            raise OptionError(
                "These phones come from TextGrids. Pass the aligner's dictionary as lexicon."
            )
        now = self._reader.model(how["extractor"]) if not self._is_given else ""
        then = [part for part in how["model"].split(", ") if not part.startswith(_NOT_OF_TEXT)]
        if now and ", ".join(then) != now:
            raise _differs(", ".join(then), now)

    def phones(self, text: str, language: str = "") -> list[str]:
        """The text's phones, by name. The language is by default the corpus's only one.

        With no audio, an alignment's phones get each word's usual pronunciation, the pause "sp" at
        punctuation within the text, and no "sil".

        Raises:
            UnsupportedTextError: where `compute` would have failed the record.
        """
        if self._is_given:
            phones = _with_pauses(self._looked_up(text, language))
        elif not self._is_aligned:
            language = self._language(language)
            phones = spelled_out(self._reader, text, language, self._separator, self.vocabulary)
        elif phone_ids.is_english(language_code(language or "en")):
            phones = _with_pauses(self._reader.words(text, "en"))
        else:
            raise UnsupportedTextError(f"These phones are English, and the text is {language!r}.")
        if not phones:
            raise UnsupportedTextError(phone_ids.NO_WORDS.message)
        return phones

    def encode(self, text: str, language: str = "") -> list[int]:
        """The ids of `phones`."""
        ids = phone_ids.encode(self.phones(text, language), self.vocabulary)
        if isinstance(ids, Failure):
            raise UnsupportedTextError(ids.message)
        return list(map(int, ids))

    def guessed(self, text: str) -> list[str]:
        """The words of an English text that neither the dictionary nor the lexicon has."""
        entries = self._lexicon.arpabet
        words = (word for word in english.spoken(text, entries) if word not in MARKS)
        return [word for word in words if not arpabet.is_listed(word, entries)]

    def _language(self, language: str) -> str:
        if not language and len(self._languages) > 1:
            raise OptionError(
                f"Name the text's language. The corpus has {some_of(self._languages)}."
            )
        language = language_code(language or self._languages[0])
        if language not in self._checked:
            self._reader.check_lexicon([*self._languages, language])
            for name, now in self._reader.versions([language]).items():
                if self._versions.get(name, now) != now:
                    raise _differs(f"the {name} {self._versions[name]!r}", repr(now))
            self._checked.add(language)
        return language

    def _looked_up(self, text: str, language: str) -> list[list[str]]:
        """A TextGrid's phones are whole entries of the aligner's dictionary."""
        ipa = self._lexicon.ipa_of(language or next(iter(self._lexicon.ipa), ""))
        entries, words = self._lexicon.arpabet | ipa, []
        for token in plain(text, base_language(language)).split():
            if word := token.strip(".,;:!?\"'()-"):
                if not (ways := entries.get(word) or entries.get(key(word))):
                    raise unreadable(word, "the lexicon lacks")
                words.append([unicodedata.normalize("NFC", p) for p in ways[0]])
            words += [[","]] * (token.rstrip("\"')")[-1:] in tuple(".,;:!?-"))
        return words


def _with_pauses(words: list[list[str]]) -> list[str]:
    phones: list[str] = []
    for word in words:
        if word[0] not in MARKS:
            phones += word
        elif word[0] in PUNCTUATION and phones[-1:] not in ([], [PAUSE]):
            phones.append(PAUSE)
    return phones[:-1] if phones[-1:] == [PAUSE] else phones


def _method(corpus: Corpus) -> Mapping[str, Any]:
    view = view_of(corpus)
    entries = view.how_made(PHONES)
    if not entries or not all(how.get("extractor") in ("phones", "alignment") for how in entries):
        raise OptionError(
            "The corpus's phone_id was not made by `compute phones` or `compute alignment`, so "
            "nothing says how its text was read."
        )
    if any(map(methods.is_outdated, entries)):
        raise CorpusError(
            "An earlier release made these phones, and read some text wrongly. Use that release "
            f"for a model that was trained on them, or run: {corpus.computed[PHONES].command}"
        )
    manifests = [part.folder.manifest for part in view.parts]
    if why := methods.mismatch(PHONES, manifests, [phone_ids.METADATA_KEY]):
        raise CorpusError(f"The joined corpora have different phones: {why}.")
    return entries[0]


def _differs(then: str, now: str) -> CorpusError:
    return CorpusError(
        f"The corpus's phones were made with {then}, and here is {now}, which may read text "
        "otherwise. Use the same, or compute the phones again with --overwrite."
    )
