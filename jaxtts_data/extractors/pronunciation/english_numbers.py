"""English numbers in words, with their money, units, times and dates.

Only forms that have one reading are rewritten. Any other keeps its digits, and is then refused.
"""

import re
from collections.abc import Callable
from functools import partial

from jaxtts_data.extractors.pronunciation.clauses import around
from jaxtts_data.text.spelling import expand_numbers, in_words

# Each entry is a unit's spellings, its name, and its plural if that is not the name and an "s".
_UNIT_TABLE = """
km kms=kilometer; cm=centimeter; mm=millimeter; nm=nanometer; mi=mile; yd yds=yard; ft=foot=feet;
kg kgs=kilogram; mg=milligram; lb lbs=pound; oz=ounce; ml mL=milliliter; gal=gallon;
tsp=teaspoon; tbsp=tablespoon; hr hrs=hour; min mins=minute; sec secs=second; ms=millisecond;
yr yrs=year; mph=mile per hour=miles per hour; m/s=meter per second=meters per second;
km/h kph=kilometer per hour=kilometers per hour; Hz=hertz=hertz; kHz=kilohertz=kilohertz;
MHz=megahertz=megahertz; GHz=gigahertz=gigahertz; kB KB=kilobyte; MB=megabyte; GB=gigabyte;
TB=terabyte; kW=kilowatt; MW=megawatt; kWh=kilowatt hour; dB=decibel; kcal=kilocalorie;
m²=square meter; km²=square kilometer; cm²=square centimeter; m³=cubic meter;
°C ℃=degree celsius=degrees celsius; °F ℉=degree fahrenheit=degrees fahrenheit; °=degree;
%=percent=percent; ¢=cent; m=meter; g=gram; in.=inch=inches
"""
_UNITS = {
    spelling: (name, plural[0] if plural else f"{name}s")
    for spellings, name, *plural in (entry.split("=") for entry in _UNIT_TABLE.split(";"))
    for spelling in spellings.split()
}
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "₹": ("rupee", "rupees"),
}
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion"}
_MONTHS = "January February March April May June July August September October November December"
_MONTH_OF = {name[:size]: name for name in _MONTHS.split() for size in (9, 3)}
_MONTH_OF["Sept"] = "September"
_PARTS = {2: "half", 4: "quarter"}

# A number is whole: no letter touches it, and no mark joins it to another.
_START = r"(?<![\w$€£₹])(?!(?<=\d[-–.,:/'])\d)"
_END = r"(?![\w$€£₹²³])(?![-–.,:/']\d)"
_INTEGER = r"(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0)"
_NUMBER = rf"(?:{_INTEGER}(?:\.\d+)?|(?<!\.)\.\d+)"
_FRACTION = r"(?:\d+ )?[1-9]\d?[/⁄](?:[2-68]|10|16|32|100)"
_AMOUNT = rf"(?P<amount>{_FRACTION}|{_NUMBER}(?:[-–]{_NUMBER})?)"
_SCALE = r"(?P<scale>(?i:k|mn?|bn?| bn| ?(?:thousand|[mb]illion|trillion)))?"
_SIGN = "(?P<sign>[$€£₹])"
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
_MONTH = rf"(?P<month>{'|'.join(_MONTH_OF)})"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
_BEFORE_A_YEAR = re.compile(rf"(?i)\b(?:in|the|since|until|by|year|{'|'.join(_MONTH_OF)}) $|, $")
_BEFORE_A_DECADE = re.compile(
    r"(?i)(?:\b(?:the|his|her|my|y?our|their|early|late|mid|over|under|\w+ies,?"
    r"|\d0s,?|\w+s (?:and|or|to))[ -]|')$"
)
# After these, "101" may be "one oh one".
_BEFORE_A_CODE = re.compile(
    r"(?:\b(?i:room|flight|highway|route|suite|apartment|extension|boeing|dial|(?:zip|pin|code)"
    r"(?: is)?)|, [A-Z]{2}):? $"
)
_DETERMINER = re.compile(r"(?i)\b(?:an?|the|this|his|its|my|y?our|their|each|two|three|four) $")
_NOUN = re.compile(
    r"[ -](?!(?:of|in|on|at|to|for|from|by|with|between|per|and|or|but|as|that|which|is|are|was"
    r"|were|ha[sd]|have|will|would|I|you|he|she|it|we|they|an?|the|left|back|\w{3,}ed)\b)\w"
)
_COUNTED = re.compile(
    r" (?:people|men|women|children|feet|(?!was|has|this|its)[a-z]{2,}[^\Wsu]s)\b"
)


def in_full(text: str) -> str:
    """Words come out in lower case. A letter that is said by name follows an underscore."""
    if not re.search(r"\d", text):
        return text
    text = re.sub(r"(?:\bN[oO]\. ?|(?<=[a-z] )No |#)(?=\d)", "number ", text)
    text = re.sub(r"(\d(?:%|[a-z]{2,3})(?=[-–]\d)|\d(?=[-–][$€£₹]))[-–]", r"\1 to ", text)
    text = re.sub(r"\b(\d ft\.? \d\d?) in\b(?:\.(?= [a-z]|,))?", r"\1 inches", text)
    text = re.sub(rf"([$€£₹])(\d\d?) to \1(?={_NUMBER} [mb]illion)", r"\1\2-", text)
    text = re.sub(r"° (?=[CF]\b)", "°", re.sub(":00(?= o'clock)", "", text))
    text = re.sub(r"(?i)\b(\d\d?)\.(?=[0-5]\d ?[ap]\.?m\b)", r"\1:", text)
    text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(?: 000)+\b", lambda m: m[0].replace(" ", ","), text)
    text = re.sub(r"(?<=\d) [-–] ?(?=\d)", "-", text)
    text = re.sub(r"(?:(?<![^\s(])(?<!\d )-|−)(?=[$€£₹]?\.?\d)", "minus ", text)
    for pattern, say in _FORMS:
        text = pattern.sub(partial(_said, say), text)
    return text


def _said(say: Callable[[re.Match[str]], str], match: re.Match[str]) -> str:
    return " ".join(say(match).split()) or match[0]


def _cardinal(digits: str) -> str:
    whole, point, decimals = digits.replace(",", "").partition(".")
    words = in_words(whole, "en").replace(",", "").replace(" and ", " ") if whole else ""
    return f"{words} point {_one_by_one(decimals)}" if point else words


def _one_by_one(digits: str) -> str:
    return " ".join(in_words(digit, "en") for digit in digits)


def _ordinal(digits: str) -> str:
    words = in_words(digits.replace(",", ""), "en", to="ordinal")
    return words.replace(",", "").replace(" and ", " ")


def _amount(written: str) -> str:
    """A number, a rising range or a proper fraction. Empty if it is none of them."""
    if fraction := re.fullmatch(r"(?:(\d+) )?(\d+)[/⁄](\d+)", written):
        whole, above, below = fraction[1], int(fraction[2]), int(fraction[3])
        part = _PARTS.get(below) or _ordinal(str(below)).removeprefix("one ")
        count = "a" if whole and above == 1 and below != 8 else _cardinal(str(above))
        words = f"{count} {part}{'s' * (above > 1)}"
        return "" if above >= below else f"{_cardinal(whole)} and {words}" if whole else words
    if re.search(r"\.000$", written):
        return ""  # Much of the world writes thousands so.
    ends = re.split("[-–]", written)
    values = [float(end.replace(",", "")) for end in ends]
    return " to ".join(map(_cardinal, ends)) if values == sorted(set(values)) else ""


def _is_singular(match: re.Match[str]) -> bool:
    """As in "$1", and before a noun: "a $5 bill", "the 6-ft pole"."""
    before, after = around(match)
    is_adjective = _DETERMINER.search(before) and _NOUN.match(after)
    return match["amount"] == "1" or bool(is_adjective or re.search(r"\b(?:an?|An) $", before))


def _money(match: re.Match[str]) -> str:
    one, several, *coins = _CURRENCIES[match["sign"]]
    amount, scale = match["amount"], (match["scale"] or "").strip().lower()
    name = one if _is_singular(match) and not (scale and amount == "1") else several
    if (parts := re.fullmatch(r"([\d,]*)\.(\d\d)", amount)) and coins and not scale:
        units, cents = parts[1] or "0", int(parts[2])
        said = f"{_cardinal(units)} {one if units == '1' else name}"
        small = f"{_cardinal(str(cents))} {coins[cents > 1]}"
        return said if not cents else small if units == "0" else f"{said} {small}"
    if re.fullmatch(r"[1-9]\d*\.\d{3}", amount) and not scale:
        return ""  # Much of the world writes a thousand so.
    return (words := _amount(amount)) and f"{words} {_SCALES.get(scale, scale)} {name}"


def _measure(match: re.Match[str]) -> str:
    unit, amount, after = match["unit"], match["amount"], around(match)[1]
    # "5m" may be five million, and "born in 1980 in." has no inches.
    may_be_millions = unit == "m" and (not match["gap"] or _COUNTED.match(after))
    if may_be_millions or (unit == "in." and not re.match(" [a-z]|,", after)):
        return ""
    if unit == "°" and re.match(r" ?[NSEW]\b", after):
        return ""
    one, several = _UNITS[unit]
    is_part = re.fullmatch(r"\d+[/⁄]\d+", amount)
    name = one if _is_singular(match) or match["gap"] == "-" or is_part else several
    return (words := _amount(amount)) and f"{words} {name}"


def _large(match: re.Match[str]) -> str:
    return (words := _amount(match["amount"])) and f"{words} {_SCALES[match['scale'].lower()]}"


def _height(match: re.Match[str]) -> str:
    return f"{_cardinal(match[1])} foot {_cardinal(match[2])}"


def _time(match: re.Match[str]) -> str:
    hour, minute, half = int(match["hour"]), int(match["minute"] or 0), match["half"]
    if (hour > 12 and (half or not minute)) or not hour or not (half or match["minute"]):
        return ""
    if not half and re.search(r"(?i)\b(?:ratio|scale|odds)\b", " ".join(around(match))):
        return ""
    minutes = (
        f"{'oh ' * (minute < 10)}{_cardinal(str(minute))}" if minute else "o'clock" * (not half)
    )
    return f"{_cardinal(str(hour))} {minutes} {f'_{half.lower()} _m' if half else ''}"


def _month_first(match: re.Match[str]) -> str:
    before, after = around(match)
    if re.search(r"\b[Ii]n $", before) and _COUNTED.match(after):  # "In May 5 people left."
        return ""
    return f"{_MONTH_OF[match['month']].lower()} {_ordinal(match['day'])}"


def _day_first(match: re.Match[str]) -> str:
    return f"the {_ordinal(match['day'])} of {_MONTH_OF[match['month']].lower()}"


def _decade(match: re.Match[str]) -> str:
    if len(match[1]) == 2 and not _BEFORE_A_DECADE.search(around(match)[0]):
        return ""  # It may be seconds.
    return re.sub("y$", "ie", expand_numbers(match[1])) + "s"


def _years(match: re.Match[str]) -> str:
    first, last = match[1], match[2]
    is_later = int(last) > int(first[-len(last) :]) and not last.startswith("0")
    return f"{expand_numbers(first)} to {expand_numbers(last)}" if is_later else ""


def _alone(match: re.Match[str]) -> str:
    written, before, after = match[0], *around(match)
    if re.fullmatch(r"\d{3,}", written) and _BEFORE_A_CODE.search(before):
        return ""
    if re.fullmatch(r"10[1-9]\d", written) and re.search(r"(?i)\b(?:in|year) $", before):
        return "" if _COUNTED.match(after) else f"ten {_cardinal(written[2:])}"
    if re.fullmatch(r"1[1-9]\d\d|20\d\d", written):
        may_count = _COUNTED.match(after) and not _BEFORE_A_YEAR.search(before)
        return "" if may_count and not written.endswith("00") else expand_numbers(written)
    is_telephone = re.fullmatch(r"\d{3}-\d{4}|1-8\d\d|911|\d{4,}(?!000)\d{3}", written)
    is_date = "/" in written and re.search(
        r"(?i)\b(?:on|since|until|due|born|dated|date is) $", before
    )
    is_score = re.fullmatch(r"\d/(?:5|10)", written) and not after.startswith(" of ")
    is_time = re.fullmatch(r"1?\d\.[0-5][05]", written) and re.search(
        r"(?i)\b(?:at|until) $", before
    )
    is_inches = after.startswith('"') and not match.string.count('"', 0, match.start()) % 2
    has_odd_unit = re.match(r" (?:\d{3}\b|[b-zB-HJ-Z](?![\w'-]|\.\w)|in\.)", after)
    is_unsure = any((is_telephone, is_date, is_score, is_time, is_inches, has_odd_unit))
    return "" if is_unsure or before.endswith("no. ") else _amount(written)


def _code(match: re.Match[str]) -> str:
    """As in MP3, B2B and 4K."""
    parts = re.findall(r"\d+|\D", match[0])
    return " ".join(_cardinal(part) if part.isdigit() else f"_{part.lower()}" for part in parts)


_FORMS = [
    (re.compile(f"{_START}(?:{pattern}){_END}"), say)
    for pattern, say in (
        (f"{_SIGN} ?{_AMOUNT}{_SCALE}", _money),
        (f"{_AMOUNT}{_SCALE} ?{_SIGN}", _money),
        (rf"{_AMOUNT}(?P<gap>[ -]?)(?P<unit>{_UNIT})(?:\.(?= [a-z\d]|,))?(?!/)", _measure),
        (f"{_AMOUNT}(?P<scale>M|bn)", _large),
        (r"([1-8])' ?(1[01]|\d)(?:\"|'')?", _height),
        (
            r"(?P<hour>2[0-3]|[01]?\d)(?::(?P<minute>[0-5]\d))?"
            r"(?: ?(?P<half>[apAP])(?:[mM]|\.[mM](?:\.(?= [a-z\d]| \w+day| [A-Z]{2}|,))?))?",
            _time,
        ),
        (rf"{_MONTH}(?:(?<!\w{{5}})(?<!May)\.)? {_DAY}", _month_first),
        (rf"(?:[Tt]he )?{_DAY} {_MONTH}(?:\.(?= \d))?", _day_first),
        (rf"({_INTEGER})(?i:st|nd|rd|th)", lambda match: _ordinal(match[1])),
        (r"([1-9]0|1\d\d0|20\d0)'?s", _decade),
        (r"(1[1-9]\d\d|20\d\d)[-–](\d\d|\d{4})", _years),
        (r"[A-Z]{1,3}[1-9]\d?[A-Z]?|[1-9]\d?[DGK]", _code),
        (r"0\d+", lambda match: _one_by_one(match[0])),
        (_AMOUNT, _alone),
    )
]
