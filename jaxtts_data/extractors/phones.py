"""Transcripts as phones: ARPAbet for English, and IPA for other languages."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import check_types
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors import phone_ids
from jaxtts_data.extractors.contract import Extraction, Failure, Record
from jaxtts_data.extractors.pronunciation import lexicon
from jaxtts_data.extractors.pronunciation.clauses import MARKS
from jaxtts_data.extractors.pronunciation.lexicon import ARPABET
from jaxtts_data.extractors.pronunciation.reader import Reader
from jaxtts_data.text.tokenizer import UnsupportedTextError

_IPA_SYMBOLS = (
    *map(chr, range(ord("!"), ord("~") + 1)),
    *"æðøħŋœβθχεΦᵻᵿᵝᵐᵑⁿ",
    *map(chr, range(0x250, 0x370)),  # Unicode's IPA letters, modifiers and combining marks.
)
"""The characters of IPA, in the order of their ids. Only add to the end."""


@dataclass(frozen=True, kw_only=True)
class Phones:
    """Writes `phone_id` from each record's text, and the metadata `phone_vocabulary`.

    Attributes:
        word_separator: A symbol to put between words, such as <BLK> for CapSpeech.
        vocab_file: The ids to use, such as a checkpoint's. It has lines such as "7 AH0", or is a
            .json file that maps each phone to its id.
        ipa: Whether English is in IPA too, as other languages are, and not in ARPAbet.
        lexicon: A pronunciation dictionary, as MFA and CMUdict write them. Its words come first.
    """

    word_separator: str | None = None
    vocab_file: str | Path | None = None
    ipa: bool = False
    lexicon: str | Path | None = None

    def __post_init__(self) -> None:
        check_types(self)

    def extraction(self, corpus: Corpus) -> Extraction:
        reader = Reader(lexicon.read(self.lexicon), self.ipa)
        model, languages = reader.model("phones"), phone_ids.languages(corpus)
        reader.check_lexicon(languages)
        ids = self._vocabulary(any(map(reader.is_in_ipa, languages)))
        return Extraction(
            reads=["text", "language"],
            arrays=["phone_id"],
            extract=lambda _, records: [self._phones(record, reader, ids) for record in records],
            model=f"{model}, vocabulary {digest(ids)[:16]}" if self.vocab_file else model,
            metadata={phone_ids.METADATA_KEY: ids, **reader.versions(languages)},
            cpu_only=True,
        )

    def _vocabulary(self, needs_ipa: bool) -> dict[str, int]:
        """No id depends on the records, so appending some cannot change one."""
        if not self.vocab_file:
            english = (*ARPABET, self.word_separator or "<BLK>", *MARKS)
            return phone_ids.numbered(english + _IPA_SYMBOLS if needs_ipa else english)
        ids = phone_ids.read(self.vocab_file)
        if self.word_separator and self.word_separator not in ids:
            raise OptionError(
                f"{self.vocab_file} has no id for the word_separator {self.word_separator!r}. "
                "Add it there, or name the symbol that the file has for a gap between words."
            )
        return ids

    def _phones(self, record: Record, reader: Reader, ids: Mapping[str, int]) -> Record | Failure:
        if not record["language"]:
            return phone_ids.NO_LANGUAGE
        try:
            phones = spelled_out(
                reader, record["text"], record["language"], self.word_separator, ids
            )
        except UnsupportedTextError as error:
            return Failure("unsupported_text", str(error))
        encoded = phone_ids.encode(phones, ids) if phones else phone_ids.NO_WORDS
        return encoded if isinstance(encoded, Failure) else {"phone_id": encoded}


def spelled_out(
    reader: Reader, text: str, language: str, separator: str | None, ids: Mapping[str, int]
) -> list[str]:
    """A text in a vocabulary's symbols. None at all, if it has no word."""
    words = reader.words(text, language)
    if all(word[0] in MARKS for word in words):
        return []
    phones: list[str] = []
    for word in words:
        if word[0] in MARKS and word[0] not in ids:
            continue  # A vocabulary without punctuation is for a model that was given none.
        if reader.is_in_ipa(language):
            word = [symbol for phone in word for symbol in _symbols(phone, ids)]
        phones += [separator, *word] if phones and separator else word
    return phones


def _symbols(phone: str, ids: Mapping[str, int]) -> list[str]:
    """Cuts an IPA phone into a vocabulary's longest symbols: "ts" is "t" and "s" if it must be."""
    if not phone:
        return []
    size = next((size for size in range(len(phone), 1, -1) if phone[:size] in ids), 1)
    return [phone[:size], *_symbols(phone[size:], ids)]
