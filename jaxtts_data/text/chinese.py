"""Numbers in Chinese words, as XTTS reads them: dates, money, telephones and quantities."""

import re
import string
from collections.abc import Callable

_DIGITS = "零一二三四五六七八九"
# Each unit, under its power of ten.
_UNITS = {1: "十", 2: "百", 3: "千"} | dict(
    zip(range(4, 48, 4), "万亿兆京垓秭穰沟涧正载", strict=True)
)
_ABOVE_TEN = "".join(unit for power, unit in _UNITS.items() if power > 1)
MEASURE_WORDS = (
    "丈世丘丝两个丸代令件伏位冬出刀分刻勺匹升单卮厘双叠口只合名周啖回场块坡堂堆墙壳壶"
    "夏夜天头季客家寸对寻尺尾层山岁岭常幢年座张忽户手扎打担挑捆撮支斗斛斤日旬时春曲更"
    "月本条杯板枝根桶棵毫江泡溪炮煲片瓶盆盏盒盘石砣碗碟秋秒程窠笼管箩箱篮簋粒纪线罐网"
    "罗群脚腔袋袭课贯贴跳身辆辈道里针钟钧钱钵铢铺锅锱阙队阵面页顶颗首"
)
_WIDE_PUNCTUATION = (
    "·–—‘’‛“”„‟…‧、。〃〈〉《》「」『』【】〔〕〖〗〘〙〚〛〜〝〞〟〰〾〿"
    "﹏！＂＃＄％＆＇（）＊＋，－／：；＜＝＞？＠［＼］＾＿｀｛｜｝～｟｠｡｢｣､"
)
_TO_COMMAS = str.maketrans(dict.fromkeys(_WIDE_PUNCTUATION + string.punctuation, ","))

_NUMBER = r"\d+(?:\.\d+)?"
_ROUGHLY = "[多余几]?"
_YEAR = r"(?:[089]\d|(?:19|20)\d\d)年"
_MONTH_AND_DAY = r"\d\d?月(?:\d\d?[日号])?"
_MONEY_UNIT = "(?:[千百]万|[亿万千百元块角毛分])"


def expand_chinese_numbers(text: str) -> str:
    """Writes out every number, and turns all punctuation into commas."""
    text = f"^{text}$".replace("％", "%")  # The marks give a number at either end a neighbour.
    for pattern, read in _FORMS:
        for written in re.findall(pattern, text):
            # As in Coqui, the first place with these characters is rewritten, even if the match
            # was a later one.
            text = text.replace(written, read(written), 1)
    return text.lstrip("^").rstrip("$").translate(_TO_COMMAS)


def one_by_one(written: str) -> str:
    """Reads 2024 as 二零二四. Separators are dropped."""
    return "".join(_DIGITS[int(digit)] for digit in written if digit.isdecimal())


def _with_units(digits: str) -> str:
    """Reads 2024 as 二千零二十四. Zeros before a digit are one 零."""
    significant = digits.lstrip("0")
    if len(significant) <= 1:
        return one_by_one(digits[-2:]) if significant else ""
    power = max(power for power in _UNITS if power < len(significant))
    return _with_units(digits[:-power]) + _UNITS[power] + _with_units(digits[-power:])


def quantity(written: str) -> str:
    """Reads 2024.5 as 两千零二十四点五."""
    whole, _, decimals = written.partition(".")
    words = _with_units(whole) if len(whole) > 1 else one_by_one(whole)
    words = re.sub(f"(?<![^{_ABOVE_TEN}])二(?=[{_ABOVE_TEN}])", "两", words)
    words = re.sub("^一十", "十", words)
    return f"{words or '零'}点{one_by_one(decimals)}" if decimals else words


def _quantities(written: str) -> str:
    return re.sub(_NUMBER, lambda number: quantity(number[0]), written)


def _date(written: str) -> str:
    year, mark, rest = written.rpartition("年")
    return one_by_one(year) + mark + _quantities(rest)


def _fraction(written: str) -> str:
    above, below = written.split("/")
    return f"{quantity(below)}分之{quantity(above)}"


# Each pattern's one group is what gets rewritten. The order decides how a number is read.
_FORMS: list[tuple[str, Callable[[str], str]]] = [
    (rf"\D({_YEAR}(?:{_MONTH_AND_DAY})?|{_MONTH_AND_DAY})", _date),
    (rf"\D({_NUMBER}{_ROUGHLY}{_MONEY_UNIT}(?:\d{_MONEY_UNIT}?)?)", _quantities),
    # Mobile telephones, and then landlines.
    (r"\D((?:\+?86 ?)?1(?:[38]\d|5[0-35-9]|7[6-8]|9[89])\d{8})\D", one_by_one),
    (r"\D((?:0(?:10|2[1-3]|[3-9]\d\d)-?)?[1-9]\d{6,7})\D", one_by_one),
    (r"(\d+/\d+)", _fraction),
    (f"({_NUMBER}%)", lambda written: "百分之" + quantity(written[:-1])),
    (f"({_NUMBER}){_ROUGHLY}(?:[{MEASURE_WORDS}]|[千微][克米])", quantity),
    (r"(\d{4,32})", one_by_one),
    (f"({_NUMBER})", quantity),
    # The 2 of "b2b" is put back.
    ("([a-zA-Z]+二[a-zA-Z]+)", lambda written: written.replace("二", "2")),
]
