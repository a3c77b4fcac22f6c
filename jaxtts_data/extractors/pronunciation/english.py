"""Written English as the words that a reader says. What has two readings is refused."""

import re
import unicodedata

from jaxtts_data.extractors.pronunciation.arpabet import dictionary, is_listed, spells
from jaxtts_data.extractors.pronunciation.clauses import (
    MARKS,
    PUNCTUATION,
    SOUND_MARK,
    around,
    mark_of,
    plain,
    unreadable,
)
from jaxtts_data.extractors.pronunciation.english_numbers import in_full
from jaxtts_data.extractors.pronunciation.lexicon import STAND_IN, Entries, set_aside
from jaxtts_data.text.spelling import in_words


def _table(entries: str) -> dict[str, str]:
    return dict(entry.strip().split(" ", 1) for entry in entries.split(";"))


def _one_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_LETTERS = str.maketrans(
    {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "ı": "i"}
    | {"Æ": "Ae", "Œ": "Oe", "Ø": "O", "Ł": "L", "Đ": "D", "Þ": "Th"}
)
_SYMBOLS = {"&": "and", "%": "percent", "+": "plus", "=": "equals", "×": "times"}
# These are never words, with or without their stop.
_ABBREVIATIONS = _table(
    """mr mister; mrs missus; jr junior; sr senior; sgt sergeant; lt lieutenant;
    capt captain; mt mount; vs versus; etc etc; ltd limited; inc incorporated; esq esquire;
    approx approximately; dept department; blvd boulevard; rd road; corp corporation;
    govt government; feb february; aug august; sept september; oct october;
    nov november; tues tuesday; thurs thursday; fri friday; dec december;
    hwy highway; cpl corporal; pvt private; mme madame; tue tuesday; thu thursday"""
)
# These are titles before a name.
_TITLES = _table(
    """dr doctor; drs doctors; st saint; ms miz; prof professor; gen general; col colonel;
    maj major; rev reverend; hon honorable; gov governor; sen senator; rep representative;
    pres president; fr father; ft fort; adm admiral"""
)
# These follow a name.
_SUFFIXES = _table("st street; dr drive; ave avenue; co company")
# With a stop, each of these has several readings.
_CUT_SHORT = re.compile(_one_of("supt insp asst dir univ assn intl misc est ext tel calif fla doz"))
_BEFORE_A_SAINT = re.compile(r"\b(?:In|At|To|Of|On|The|From|Near|And|But|When|Then) $")
_SAINT = re.compile(r" (?:Louis|Paul|Peter|Petersburg|John|James|George|Mary|Patrick|Helens)\b")
_DAYS = _table("Mon Monday; Wed Wednesday; Sat Saturday; Sun Sunday")
_BEFORE_NUMBERS = _table(
    """p page; pp pages; vol volume; ch chapter; fig figure; jan january; mar march; apr april;
    c circa; ca circa; mon monday; jun june; jul july; apt apartment"""
)
_LABEL = _one_of(
    """chapter part book volume act scene section article war phase stage type class grade level
    plan vitamin option exhibit appendix figure table group letter series hepatitis model psalm
    episode title"""
)
_MONARCH = _one_of(
    """Henry Edward George Charles James William Richard Elizabeth Louis Philip Napoleon Alexander
    Nicholas Frederick Peter Leo Pius Paul Benedict Gregory Catherine Mary Ferdinand Wilhelm"""
)
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_ROMAN = ["X" * tens + units for tens in range(4) for units in _ROMAN_UNITS]
_ANY_ROMAN = re.compile("M{0,2}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})")
# The dictionary has these capitals as words, which they are only in small letters.
_SPELLED = re.compile(_one_of("US AI UN EU LA ID IP IQ OS PA MA ER AD ETA IRA DOJ ROI"))
_EITHER_WAY = re.compile(_one_of("IT WHO AM OR"))
_SHORT_WORD = re.compile(
    _one_of(
        """am an as at be by do go he if in is me my no of oh on or so to up we all and any are bad
        big but can day did end far few for get god got had has her him his hot how its let lot man
        may new not now off old one our out own run saw say see she the too two top try use war was
        way why wow yes yet you ram gif pin"""
    )
)
_LONGEST_WORD = 60
_WORD = r"(?<![\w'])[A-Za-z]+(?:'[A-Za-z]+)*(?!\w)"
# The dictionary's other entries without a vowel are guesses at abbreviations, such as "st".
_VOWELLESS = ("hm", "hmm", "hmmm", "mm", "sh", "shh", "nth", "tv", "tvs", "phd", "phds", "dvd")
_TOKEN = re.compile(
    r"_(?P<letter>[a-z])(?P<plural>'s)?|(?P<word>[a-z]+(?:'[a-z]+)*)(?![\w]|[@*/]+\w)"
    rf"|(?P<mark>[.!?,;:]+|--+|(?<!\S)[-–](?!\S))|(?P<given>{STAND_IN})"
    r"|[-–\s\"'()*]|(?P<other>.)"
)


def spoken(text: str, lexicon: Entries) -> list[str]:
    """A text's words in lower case, and its `MARKS`. A letter said by name ends in a stop: "a.".

    Raises:
        UnsupportedTextError: if it has something whose reading is not sure.
    """
    tokens: list[str] = []
    for part in SOUND_MARK.split(plain(text, "en")):
        for token in [part] if part in MARKS else _tokens(part.strip(), lexicon):
            if token not in PUNCTUATION or (tokens and tokens[-1] not in PUNCTUATION):
                tokens.append(token)
    return tokens


def _tokens(text: str, lexicon: Entries) -> list[str]:
    # The rules would change an entry such as "24/7", "AT&T" or "José", but need the plain words.
    text, given = set_aside(text, lexicon, unless=re.compile("[A-Za-z']+"))
    text = re.sub(
        rf"(?i)(?<![\w.])({'|'.join(_BEFORE_NUMBERS)})\. ?(?=\d)",
        lambda match: _BEFORE_NUMBERS[match[1].lower()].title() + " ",
        text,
    )
    text = re.sub(
        rf"\b({'|'.join(_DAYS)})\.?(?=[-–](?:Thu|Fri|Sat|Sun)"
        r"|,? (?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\w*\.? \d)",
        lambda match: _DAYS[match[1]] + " to" * around(match)[1].startswith(("-", "–")),
        text,
    )
    text = in_full(_unaccented(text.replace("_", " ")))
    text = _capitals(_roman_numerals(_abbreviations(text, lexicon)), lexicon)
    text = re.sub(r"\b(and|his|he|him)/(or|her|she)\b", r"\1 \2", text)
    text = text.replace(" 'n' ", " and ")
    text = re.sub(r"(?<!\S)@(?!\S)", "at", text)
    text = "".join(f" {_SYMBOLS[sign]} " if sign in _SYMBOLS else sign for sign in text)
    tokens = []
    for match in _TOKEN.finditer(text):
        if match["other"]:
            start = text.rfind(" ", 0, match.start()) + 1
            written = text[start:].split()[0].strip(".,;:!?\"'").replace("_", "")
            if match["other"].isalpha() and not match["other"].isascii():
                raise unreadable(written, "has letters that English lacks")
            raise unreadable(written or match["other"])
        if match["letter"]:
            tokens.append(f"{match['letter']}.{match['plural'] or ''}")
        elif word := match["word"]:
            tokens.append(_checked(word, lexicon))
        elif match["mark"]:
            tokens.append(mark_of(match["mark"]))
        elif match["given"]:
            tokens.append(given[match["given"]])
    return tokens


def _checked(word: str, lexicon: Entries) -> str:
    stem = word.removesuffix("'s")
    if re.fullmatch("[b-hj-np-z]", stem):
        return f"{stem}.{word[1:]}"
    is_word = re.search("[aeiouy]", word) and len(word) <= _LONGEST_WORD
    if is_word or stem in lexicon or stem in _VOWELLESS:
        return word
    raise unreadable(word)


def _unaccented(text: str) -> str:
    text = re.sub("[¼-¾⅐-⅞ﬀ-ﬆⅠ-Ⅻ]", _spelled_out, text.translate(_LETTERS))
    letters = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFC", re.sub("(?<=[A-Za-z])[\u0300-\u036f]+", "", letters))


def _spelled_out(match: re.Match[str]) -> str:
    follows_a_digit = around(match)[0][-1:].isdigit()
    return " " * follows_a_digit + unicodedata.normalize("NFKC", match[0])


def _letters(word: str) -> str:
    return " ".join(f"_{letter}" for letter in word.lower() if letter.isalpha())


def _joined_initials(match: re.Match[str]) -> str:
    return f"{_letters(match[1])} and {_letters(match[2])}"


def _ends_a_sentence(match: re.Match[str]) -> bool:
    """Whether the stop of an abbreviation, which `match` ends in, is also a sentence's."""
    opening = _one_of("The A An He She It We They I You This That Then But And There In So")
    return bool(re.match(rf"[\"')]*(?:$| \"?{opening}\b(?!\.))", around(match)[1]))


def _abbreviations(text: str, lexicon: Entries) -> str:
    is_cased = not (text.isupper() or text.islower())

    def dotted(match: re.Match[str]) -> str:
        return _letters(match[0]) + "." * (match[0].endswith(".") and _ends_a_sentence(match))

    def short(match: re.Match[str]) -> str:
        written, stop = match.groups()
        word, before, after = written.lower(), *around(match)
        before_name = bool(re.match(" ?[A-Z_]" if is_cased else r" \w", after))
        after_name = is_cased and re.search(
            r"(?:[^.!?\"] [A-Z]\w*|&|first|second|third|(?:f|x|n|ur|gh|ie)th) $", before
        )
        if word == "st" and _SAINT.match(after):
            after_name = False
        elif word == "st" and not (before_name and _BEFORE_A_SAINT.search(before)):
            after_name = after_name or (is_cased and re.search(r"[A-Z]\w* $", before))
        after_name = after_name or (word == "co" and re.search(" and $", before))
        before_name = before_name and not (stop and _ends_a_sentence(match) and word in _SUFFIXES)
        is_written_as_one = written.istitle() or word == "dr" or (stop and written.isupper())
        is_title = before_name and is_written_as_one and not (after_name and word in _SUFFIXES)
        is_initials = is_cased and written.isupper() and not stop
        is_last = not before_name or word == "co" or _ends_a_sentence(match)
        if stop and not written.isupper() and _CUT_SHORT.fullmatch(word) and word not in lexicon:
            raise unreadable(match[0], "may be an abbreviation")
        if is_initials:
            full = None
        elif word in _TITLES and is_title and (stop or word in ("dr", "st", "ms", "prof")):
            return _TITLES[word] + " "
        elif word in _SUFFIXES and after_name and stop and is_last:
            full = _SUFFIXES[word]
        else:
            full = _ABBREVIATIONS.get(word)
        if full is None:
            is_cut_short = word in _TITLES | _SUFFIXES or not is_listed(word, lexicon)
            if is_cut_short and stop and is_cased and re.match(" [a-z]|,", after):
                raise unreadable(match[0], "may be an abbreviation")
            return match[0]
        is_before_a_name = word in ("mr", "mrs", "vs", "mt", "lt", "sgt", "capt") and after
        ends = stop and not is_before_a_name and _ends_a_sentence(match)
        return f"{word if word in lexicon else full}{'.' if ends else ' ' * bool(stop)}"

    def initial(match: re.Match[str]) -> str:
        is_label = re.search(rf"(?i)\b(?:{_LABEL}|an) $", around(match)[0])
        return match[0] if is_label or _ends_a_sentence(match) else f"_{match[1].lower()} "

    text = re.sub(r"\b([A-Z]{1,2})&([A-Z]{1,2})\b", _joined_initials, text)
    text = re.sub(r"(?<=[a-z]) v\.? (?=[A-Z])", " versus ", text)
    text = re.sub(r"\bWW(II?)\b", r"World War \1", text)
    text = re.sub(r"\bPh\.? ?D\b(?:\.(?= [a-z]|,))?", "_p _h _d", text)
    text = re.sub(r"(?<![\w.])(?:[A-Za-z]\.)+[A-Za-z](?:\.|\b)", dotted, text)
    text = re.sub(r"(?<![\w.'])(?:[A-HJ-Z]|(?<![a-z] )I)\.(?: [A-Z]\.)+", dotted, text)
    text = re.sub(r"(?<![\w'])([A-Za-z]+)(?![\w'])(\.?)", short, text)
    if is_cased:
        text = re.sub(r"(?<![\w'])([A-HJ-Z])\.(?= [A-Z])", initial, text)
    if address := re.search(r"(?<!\S)\S*[A-Za-z]\.[a-z]{2}\S*", text):
        raise unreadable(address[0])
    return text


def _roman_numerals(text: str) -> str:
    def said(match: re.Match[str]) -> str:
        numeral, before, after = match[0].upper(), *around(match)
        label = re.search(rf"(?i)\b{_LABEL} $", before)
        if numeral not in _ROMAN:
            if label and len(numeral) > 1:
                raise unreadable(match[0])
            return match[0]
        value = str(_ROMAN.index(numeral))
        # "The part I like" and "I told Henry I would" have the pronoun.
        is_numeral = numeral != "I" or not re.match(r" \w", after)
        if label and (is_numeral or label[0].istitle()):
            is_letter = numeral in "VX" and not re.match(
                r"(?i)chapter|part|book|vol|act|ep", label[0]
            )
            return match[0] if is_letter else in_words(value, "en")
        if re.search(rf"\b(?:{_MONARCH}|(?:King|Queen|Pope|Emperor) [A-Z]\w+) $", before):
            if is_numeral:
                return "the " + in_words(value, "en", to="ordinal")
            raise unreadable(f"{before.split()[-1]} I")
        if len(numeral) > 1:
            raise unreadable(match[0])
        return match[0]

    return re.sub(r"(?<![\w'])(?:[IVXL]+|[ivx]{2,})(?![\w]|'[^s])", said, text)


def _capitals(text: str, lexicon: Entries) -> str:
    """Lower case, in which initials and the letter A are marked."""

    def said(match: re.Match[str]) -> str:
        word, before, after = match[0], *around(match)
        if word in ("IN", "ME", "OH", "HI") and re.search(r"[A-Z][a-z]+, $", before):
            raise unreadable(word, "may be a state")
        if word in ("A", "a"):
            return "_a" if _is_the_letter(word, before, after) else "a"
        if word.islower() or word.istitle() or word[1:].islower() or len(word) == 1:
            return word.lower()
        if initials := re.fullmatch("([A-Z]+)('?s|'S)?", word):
            return _initials(initials[1], lexicon) + "'s" * bool(initials[2])
        if "'" in word or is_listed(word.lower(), lexicon):
            return word.lower()
        parts = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", word)  # As in OpenAI and YouTube.
        if word.startswith(("Mc", "Mac")):
            return word.lower()
        if all(
            part.isupper() or (len(part) > 2 and part.lower() in dictionary()) for part in parts
        ):
            return " ".join(_initials(p, lexicon) if p.isupper() else p.lower() for p in parts)
        raise unreadable(word)

    text = re.sub(r"(?<![\w'])[A-Z][A-Z']*(?:[ -]+[A-Z][A-Z']*(?!\w))+", _shouted, text)
    return re.sub(_WORD, said, text).lower()


def _shouted(match: re.Match[str]) -> str:
    """A run of capitals is plain words if it has some, as LibriSpeech's texts and headings do."""
    words = re.findall(r"[a-z']+", match[0].lower())
    is_whole = match.string.isupper() and (len(words) > 3 or max(map(len, words)) > 4)
    has_words = any(map(_SHORT_WORD.fullmatch, words)) and (
        len(words) > 2 or match.string.isupper()
    )
    if not (is_whole or has_words):
        return match[0]
    # Some are still initials.
    kept = r"(?<=\bTHE )US\b|(?<![\w'])(?:AI|EU|IP|[B-DF-HJ-NP-TV-XZ]{2,})(?![\w'])"
    return re.sub(f"({kept})|.", lambda part: part[1] or part[0].lower(), match[0])


def _initials(word: str, lexicon: Entries) -> str:
    small = word.lower()
    if _SPELLED.fullmatch(word):
        return _letters(word)
    is_numeral = len(word) > 2 and _ANY_ROMAN.fullmatch(word) and not is_listed(small, lexicon)
    if not (_EITHER_WAY.fullmatch(word) or is_numeral):
        ways = [way.split() for way in dictionary().get(small, ())]
        is_spelled = any(spells(way, small) for way in ways)
        has_no_vowel = not re.search("[aeiouy]", small)
        is_long = len(word) > 6 or (
            len(word) > 3 and (ways or re.fullmatch("(?:[^aeiou]{1,2}[aeiouy]){2,}.?", small))
        )
        if small in lexicon or _SHORT_WORD.fullmatch(small) or (is_long and not has_no_vowel):
            return small
        if is_spelled or has_no_vowel or len(word) < 3 or (len(word) == 3 and not ways):
            return _letters(word)
    raise unreadable(word, "may be a word or initials such as 'U.S.'")


def _is_the_letter(word: str, before: str, after: str) -> bool:
    """As in "plan A", "an A" and "A and B", and unlike "A dog" and "Once Upon A Time"."""
    is_labelled = bool(re.search(rf"(?i)\b{_LABEL} $", before))
    if word == "a":
        is_in_a_list = re.match(r"\)|(?:,| and| or| to) [b-z](?![\w'-])", after)
        return bool(is_in_a_list or (is_labelled and re.match(r"[.,;?!](?!\.)|$", after)))
    if not re.match(r" [\"'(]?\w|\.\.| --", after) or re.match(r" (?:and|or|is|was|to) ", after):
        return not re.match(r"-[a-z]+ing\b", after)
    if re.search(r"(?:^|[.!?:\"(]|--|(?<!\w)') ?$", before):
        return False
    return is_labelled or not re.match(" [A-Z]", after)
