"""Text in IPA, from the espeak-ng program. It is GPL, so it is run and never linked."""

import re
import shutil
import subprocess
import unicodedata

from jaxtts_data.base.errors import MissingExtraError
from jaxtts_data.text.protocol import UnsupportedTextError

SYMBOLS = (
    *map(chr, range(ord("!"), ord("~") + 1)),
    *"æðøħŋœβθχεΦᵻᵿᵝᵐᵑⁿ",
    *map(chr, range(0x250, 0x370)),  # Unicode's IPA letters, modifiers and combining marks.
)
"""The characters that espeak-ng writes, in the order of their ids. Only add to the end."""

# The plain Mandarin voice says its own pinyin as if that were English.
_PREFERRED = {"en": "en-us", "zh": "cmn-latn-pinyin"}
_CLAUSE = re.compile(
    r"(?P<mark>[,;:!?.…،؛؟।]+)[\"'»«”“’)]*(?:\s+|$)|(?P<wide_mark>[，、；：。！？]+)"
)
_MARK_OF = {
    **dict.fromkeys(".…।。", "."),
    **dict.fromkeys("?؟？", "?"),
    **dict.fromkeys("!！", "!"),
}
_OTHER_LANGUAGE = re.compile(r"\([a-z-]+\)")
_KANJI = re.compile("[\u4e00-\u9fff]")


class Espeak:
    """The installed program.

    Raises:
        MissingExtraError: if there is none.
    """

    def __init__(self) -> None:
        if not shutil.which("espeak-ng"):
            raise MissingExtraError(
                "Phones in IPA need the espeak-ng program, which is not on the PATH. Install it "
                "with `sudo apt-get install espeak-ng` or `brew install espeak-ng`."
            )
        self.version = _run("--version").partition("Data at")[0].strip()
        listing = _run("--voices")
        self._voices = set(re.findall(r"(?m)^ *\d+ +([a-z]\S*)", listing.lower()))
        self._voices |= set(re.findall(r"\(([a-z][\w-]*) \d+\)", listing))

    def words(self, text: str, language: str) -> list[list[str]]:
        """Each word's phones, as in [["s", "i"], ["!"]]. Punctuation is a word of its own.

        Raises:
            UnsupportedTextError: if espeak-ng cannot say this text or this language.
        """
        voice = self._voice(language)
        if voice == "ja" and _KANJI.search(text):
            raise UnsupportedTextError("espeak-ng cannot read kanji. Write the text in kana.")
        # To espeak-ng, [[ starts phones, and a control character starts a command.
        text = re.sub(r"[\[\]\x00-\x1f]", " ", unicodedata.normalize("NFC", text))
        words: list[list[str]] = []
        for clause, mark in _clauses(text):
            said = _run("-q", "-b", "1", "--ipa", "--sep=_", "-v", voice, "--stdin", text=clause)
            said = unicodedata.normalize("NFD", _OTHER_LANGUAGE.sub("", said))
            found = [phones for word in said.split() if (phones := re.findall("[^_]+", word))]
            words += [*found, [mark]] if found and mark else found
        return words

    def _voice(self, language: str) -> str:
        """Only a name that espeak-ng itself has listed goes on its command line."""
        for name in (language.lower(), language.lower().partition("-")[0]):
            for voice in (_PREFERRED.get(name), name):
                if voice and voice in self._voices:
                    return voice
        raise UnsupportedTextError(
            f"espeak-ng has no voice for the language {language!r}. "
            "`espeak-ng --voices` lists its languages."
        )


def _clauses(text: str) -> list[tuple[str, str]]:
    """A text's parts, each with the one of , . ! ? that ends it, since espeak-ng drops those."""
    clauses, start = [], 0
    for match in _CLAUSE.finditer(text):
        mark = match["mark"] or match["wide_mark"]
        # A stop after a number, an initial or a short word with a capital may not end a sentence,
        # as in "3. Mai" or "Dr. Weber". Only espeak-ng can tell, so the text is not cut there.
        last = "".join(text[start : match.start()].split()[-1:])
        may_go_on = last[-1:].isdigit() or len(last) == 1 or (len(last) < 4 and last.istitle())
        if mark != "." or not may_go_on or match.end() == len(text):
            clauses.append((text[start : match.start()], _MARK_OF.get(mark[0], ",")))
            start = match.end()
    return [*clauses, (text[start:], "")] if text[start:].strip() else clauses


def _run(*arguments: str, text: str = "") -> str:
    line = ["espeak-ng", *arguments]
    result = subprocess.run(
        line, input=text + "\n", capture_output=True, encoding="utf-8", errors="replace"
    )
    if result.returncode:
        raise UnsupportedTextError(
            f"espeak-ng ended with status {result.returncode}. {result.stderr.strip()[:200]}"
        )
    return result.stdout
