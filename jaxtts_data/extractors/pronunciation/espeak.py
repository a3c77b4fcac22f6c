"""IPA from the espeak-ng program, for the languages and the text that it reads rightly.

It says something for any input: a letter's name, a symbol's code, a digit in the wrong case. So
what it is given is checked against the language's letters, and what it prints against the IPA.
"""

import functools
import re
import shutil
import subprocess
import unicodedata
from collections.abc import Iterable

from jaxtts_data.base.errors import MissingExtraError
from jaxtts_data.extractors.pronunciation.clauses import unreadable
from jaxtts_data.text.tokenizer import UnsupportedTextError

# The letters that each language of the Latin script has beyond a to z.
_LATIN = """
af áäèéêëíîïóôöúûüý; an áéíñóúü; az çğıöşüə; bs čćđšž; ca àçèéíïòóúü·; cs áčďéěíňóřšťúůýž;
cy àáâäèéêëìíîïòóôöùúûüŵŷẁẃẅỳýÿ; da åæéø; de äéöüß; en; eo ĉĝĥĵŝŭ; es áéíñóúü; et äõöüšž; eu ñü;
fi åäöšž; fr àâæçèéêëîïôùûüÿœ; ga áéíóú; gd àáèéìòóù; hr čćđšž; ht àèò; hu áéíóöőúüű; ia; id é;
is áæðéíóöúýþ; it àèéìíîòóùú; ku çêîşû; la āēīōūȳ; lt ąčęėįšūųž; lv āčēģīķļņšūž; ms; mt àċèġħìòùż;
nb åæèéòóôø; nl áäèéêëíïóöúü; pl ąćęłńóśźż; pt àáâãçéêíóôõúü; ro ăâîșşțţ; sk áäčďéíĺľňóôŕšťúýž;
sl čćšž; sq çë; sr čćđšž; sv åäéö; sw; tk äçňöşüýž; tr âçğıîöşûü; vi à-ãèéêìíò-õùúýăđĩũơưạ-ỹ
"""
# The letters of the others. Those that a voice lacks show when it spells a word out.
_OTHER_SCRIPTS = """
am ሀ-ፚ; ar ء-غف-ْٰ; as ঁ-ৣৰৱ; bg а-ъьюяѐѝ; bn ঁ-ৣ; el ΐά-ώ; fa ء-غف-ٔپچژکگیۀ; gu ઁ-ૣ; hi ँ-ॣ;
hy ա-և; ka ა-ჰ; kk а-яёәғқңөұүһі; kn ಂ-ೣ; mk а-ик-шѓѕјљњќџѐѝ; ml ം-ൗൺ-ൿ; mr ँ-ॣॲ; ne ँ-ॣ; or ଁ-ୣୱ;
pa \u0a01-\u0a5e\u0a70-\u0a75; ru а-яё; si ං-ෳ; sr а-ик-шђјљњћџ;
ta ஂ-்; te ఁ-ౣ; ug ئ-ە; ur ء-غف-ٰٔ-ۓ
"""


def _alphabets() -> dict[str, str]:
    alphabets: dict[str, str] = {}
    for table, always in ((_LATIN, "a-z"), (_OTHER_SCRIPTS, "\u200c")):
        for language, *letters in map(str.split, table.split(";")):
            alphabets[language] = alphabets.get(language, "") + always + "".join(letters)
    return alphabets


_ALPHABETS = _alphabets()
_SAME_AS = {"no": "nb"}

_ONE, _YEAR = r"(?:\d*0)?1 \w", r"1[1-9]\d\d\b"
_ENDS_IN_ONE, _HUNDREDS = r"\d*(?<!1)1 \w", r"\d*[2-9]\d\d \w+s\b"
# espeak-ng counts, whatever the noun. So digits are read only in these languages, and not where
# the pattern shows that they agree with a noun, or may be a year or an ordinal.
_UNSURE_NUMBERS = {
    **dict.fromkeys(("eo", "fa", "id", "ms", "vi"), "$"),
    **dict.fromkeys(("af", "bn", "hi", "nl", "ur"), _YEAR),
    **dict.fromkeys(("az", "tr"), r"\d{1,3}\. "),
    **dict.fromkeys(("da", "de", "nb", "sv"), rf"{_ONE}|{_YEAR}|\d{{1,3}}\. |[12]?\d\.|3[01]\."),
    "ca": rf"\d*(?<!1)[12] \w|{_HUNDREDS}",
    "es": f"{_ENDS_IN_ONE}|{_HUNDREDS}",
    "fr": _ENDS_IN_ONE,
    "it": _ONE,
    "pt": rf"\d*(?<!1)[12] \w|{_HUNDREDS}",
}
_SIGNS = {"de": "%€", "es": "%", "fr": "%€", "it": "%€", "nl": "%", "pt": "%"}
_TITLES = "Prof|Sra|Srta|Dra|Dott|Sig|Avv|Ing|Mme|Mlle|Mevr|Проф|डॉ|प्रो"
_ABBREVIATIONS = (
    r"usw|evtl|inkl|Mio|Tel|Abs|\w+str|Uds?|ecc|osv|enz|itd|itp|atd|apod|ул|тов|руб|тыс"
)
# What espeak-ng would say by its letters' names, or without the dots that Russian rarely prints.
_RESPELLINGS = {
    **dict.fromkeys(
        ("ca", "el", "fr", "it"), ((r"(?i)(?<![\w'])([cdjlmnstθκμνστ]|qu)' ", r"\1'"),)
    ),
    "ru": ((r"(?<=\w) ([бж])\b(?!\.)", r"\1"), (r"(?i)\b(ещ|н?е|мо|[ст]во)е\b", r"\1ё")),
}
_NO_VOWEL = re.compile("(?i)[b-df-hj-np-tv-xz]+|[бвгджзклмнпрстфхцчшщь]+")
_SYLLABIC = ("bs", "cs", "cy", "hr", "mk", "sk", "sl", "sr")  # These have words such as "krk".
_CHILLU = dict(zip("ണനരലള", "ൺൻർൽൾ", strict=True))  # Malayalam has two spellings of these.
_VOWELS = "aeiouyæøœɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻ"

# espeak-ng has no IPA for some of its phones, and prints its own names for them.
_MENDS = {
    "": {"-": "", "r.": "ɽ"},
    "am": {"`": "ʼ"},
    "ar": {".": "ˤ"},
    "da": {"?": "ʔ", "ε": "ɛ"},
    "de": {"??": "ʊɐ"},  # The vowel of "durch".
    "et": {"^": "ʲ"},
    "fa": {"1": ""},
    "ga": {"A": "ɑ"},
    "gu": {"r.": "ɭ"},
    "is": {"#": "\u0325"},
    "lv": {"`": ""},
    "mk": {"k^": "c"},
    "ml": {"r.": "ɻ"},
    "pa": {"+": "˩"},
    "ru": {'u"': "ʉ"},
    "vi": {"ɜ": "3", "7": "1"},  # Tones. The level one is 7 at the end of a clause.
}
_IPA = re.compile("[a-zæðøħŋœβθχᵻᵿᵝᵐᵑⁿ\u0250-\u036f]+")
_OTHER_LANGUAGE = re.compile(r"\([a-z-]+\)")


def reads(language: str) -> bool:
    base = language.partition("-")[0]
    return _SAME_AS.get(base, base) in _ALPHABETS


def version() -> str:
    """Raises `MissingExtraError` if there is no espeak-ng."""
    if not shutil.which("espeak-ng"):
        raise MissingExtraError(
            "Phones in IPA need the espeak-ng program, which is not on the PATH. Install it "
            "with `sudo apt-get install espeak-ng` or `brew install espeak-ng`."
        )
    return _run("--version").partition("Data at")[0].strip()


class Voice:
    """One language that espeak-ng `reads`."""

    def __init__(self, language: str) -> None:
        base, _, region = language.lower().partition("-")
        self._language = base = _SAME_AS.get(base, base)
        usual = {"en": "en-us", "es": "es-419" if region not in ("", "es") else "es"}.get(
            base, base
        )
        # Only a name that espeak-ng itself has listed goes on its command line.
        self._name = f"{base}-{region}" if f"{base}-{region}" in _voices() else usual
        self._word = re.compile(f"[{_ALPHABETS[base]}]+(?:['-]+[{_ALPHABETS[base]}]+)*")
        self._mends = _MENDS[""] | _MENDS.get(base, {})
        self._said_alone: set[str] = set()

    def prepared(self, text: str) -> str:
        """The text with no stop but those that end a sentence.

        Raises:
            UnsupportedTextError: at an abbreviation, initials or a number with two readings.
        """
        is_cased = not (text.isupper() or text.islower())
        if "a-z" not in _ALPHABETS[self._language]:
            text = re.sub("([ണനരലള])\u0d4d\u200d", lambda match: _CHILLU[match[1]], text)
            # The bar is a typed danda. espeak-ng stumbles at a joiner and at a mark of stress.
            text = re.sub("[\u200d\u0301]", "", text.replace("|", "."))
        for pattern, respelled in _RESPELLINGS.get(self._language, ()):
            text = re.sub(pattern, respelled, text)
        if numeral := re.search(r"\b[A-Z]\w+ [VX](?![\w'-])", text):
            raise unreadable(numeral[0], "may end in a letter or a numeral")
        for match in re.finditer(r"(\w+'\w+|[^\s\d.,;:!?\"'()]+)\.(?=[^.\"')]| ?$)( ?)(\w?)", text):
            word, gap, following = match.groups()
            is_initial = len(word) == 1 and word.isupper()
            is_short = is_initial or (self._has_no_vowel(word) and not word.isupper())
            goes_on = following and (not gap or (is_cased and following.islower()))
            precedes_a_number = following.isdigit() and len(word) < 4
            is_title = re.fullmatch(f"{_TITLES}|{_ABBREVIATIONS}", word)
            if goes_on or is_short or precedes_a_number or is_title:
                raise unreadable(f"{word}.", "may be an abbreviation")
        for match in re.finditer(r"[^\s\"(]*\d\S*(?: [%€]| \d{3}\b)?", text):
            if not self._counts(match[0].rstrip('.,;:!?")'), text[match.start() :]):
                raise unreadable(match[0])
        for word in re.findall(r"\b[^\W\d_]{2,}\b", text):
            is_spelled = re.fullmatch("[B-DF-HJ-NP-TV-XZ]{2,4}", word)
            is_unsure = is_cased and word.isupper() and len(word) < 5 and not is_spelled
            if is_unsure or re.fullmatch("[IVX]{2,}(?:e|ème)?|Ier" if is_cased else "$", word):
                raise unreadable(word, "may be a word, initials or a numeral")
            if not word.isupper() and self._has_no_vowel(word):
                raise unreadable(word, "may be an abbreviation")
        return text if is_cased else text.replace("İ", "i").replace("I", self._small_i).lower()

    def words(self, clause: str) -> list[list[str]]:
        """Each word's phones, for a part of a `prepared` text that has no marks."""
        # An apostrophe at a word's edge is a quote, but for the Dutch 't and the Afrikaans 'n.
        kept = r"(?!'[knst]\b)" if self._language in ("af", "nl") else ""
        clause = " ".join(re.sub(rf"[\"()*_]|(?<!\S){kept}['-]+|['-]+(?!\S)", " ", clause).split())
        written = [word.lstrip("'") for word in clause.split() if not re.search(r"\d", word)]
        for word in written:
            is_sign = word in _SIGNS.get(self._language, "") and re.search(rf"\d {word}", clause)
            if not (self._word.fullmatch(word.replace("İ", "i").lower()) or is_sign):
                raise unreadable(word, f"has a letter or a sign that {self._language!r} lacks")
        if "a-z" not in _ALPHABETS[self._language]:
            self._check_alone(written)
        return self.say(clause) if clause else []

    def say(self, words: str) -> list[list[str]]:
        """Each word's phones, with no check of the text."""
        printed = _run(*self._arguments, "--stdin", text=words)
        if self._language == "vi" and _OTHER_LANGUAGE.search(printed):  # It would get tones.
            raise unreadable(words, "holds a word of another language")
        said = [phones for word in printed.split() if (phones := self._phones(word))]
        tones = "123456" if self._language == "vi" else ""
        for phones in said:
            if not all(_IPA.fullmatch(phone.rstrip(tones)) for phone in phones):
                raise unreadable(words, f"espeak-ng reads as {''.join(phones)!r}, and not in IPA")
        if not said:
            raise unreadable(words, "espeak-ng passes over")
        return said

    @property
    def _arguments(self) -> list[str]:
        return ["-q", "-b", "1", "--ipa", "--sep=_", "-v", self._name]

    @property
    def _small_i(self) -> str:
        return "ı" if self._language in ("az", "tr") else "i"

    def _phones(self, printed: str) -> list[str]:
        printed = _OTHER_LANGUAGE.sub("", printed)
        for name, ipa in self._mends.items():
            printed = printed.replace(name, ipa)
        return re.findall("[^_]+", unicodedata.normalize("NFD", printed))

    def _has_no_vowel(self, word: str) -> bool:
        has_syllable = self._language in _SYLLABIC and re.search("(?i).[rlwр].|[rр]..", word)
        return bool(_NO_VOWEL.fullmatch(word)) and not has_syllable

    def _counts(self, number: str, from_there: str) -> bool:
        signs = _SIGNS.get(self._language)
        more = rf"(?:,\d\d?(?! ?€))?(?: ?[{signs}])?" if signs else ""
        unsure = _UNSURE_NUMBERS.get(self._language, "")
        is_plain = re.fullmatch(rf"(?:0|[1-9]\d{{0,5}}){more}", number)
        has_unit = re.match(r"\S+ [ghlmsVW](?![\w'])|\d+,\d\d (?i:euro)", from_there)
        return (
            bool(is_plain)
            and not has_unit
            and not re.match(unsure, re.sub(" ?€", " euros", from_there))
        )

    def _check_alone(self, words: Iterable[str]) -> None:
        """A word that a voice cannot read comes out as several, or without its vowels."""
        parts = (part for word in words for part in re.split("[-'\u200c]", word.lower()))
        new = [part for part in dict.fromkeys(parts) if len(part) > 1]
        new = [part for part in new if part not in self._said_alone and self._word.fullmatch(part)]
        lines = _run(*self._arguments, text="\n".join(new)).splitlines() if new else []
        if len(lines) != len(new):
            raise unreadable(max(new, key=len), "espeak-ng cannot read")
        for word, line in zip(new, lines, strict=True):
            shape = "".join("V" if set(p) & set(_VOWELS) else "C" for p in self._phones(line))
            # Arabic is mostly written without vowels, which only its voice's dictionary has.
            is_bare = self._language == "ar" and re.search("^CC|CCC", shape)
            if len(line.split()) != 1 or is_bare or ("V" not in shape and len(shape) > 3):
                why = "espeak-ng knows no vowels for" if is_bare else "espeak-ng cannot read"
                raise unreadable(word, why)
            self._said_alone.add(word)


@functools.cache
def _voices() -> frozenset[str]:
    return frozenset(re.findall(r"(?m)^ *\d+ +([a-z]\S*)", _run("--voices").lower()))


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
