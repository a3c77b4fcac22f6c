"""What XTTS's checkpoints learned to say for symbols, ordinals and abbreviations, by language.

Some entries are poor grammar. They stay, because a checkpoint knows no other reading.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxtts_data.text import english

SYMBOLS = "&@%#$£°"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How one language is written out.

    Attributes:
        symbols: The words for each of `SYMBOLS`, in order.
        ordinal_ending: A pattern for what follows the digits of an ordinal.
        before_cents: What num2words puts between an amount's units and its cents.
        decimal_comma: Whether a thousand and a half is written 1.000,5 and not 1,000.5.
        abbreviations: Each one's words. They are tried in order.
        abbreviation_ending: A pattern for what follows an abbreviation.
    """

    symbols: tuple[str, str, str, str, str, str, str]
    ordinal_ending: str = ""
    before_cents: str = ", "
    decimal_comma: bool = True
    abbreviations: Mapping[str, str] = field(default_factory=dict)
    abbreviation_ending: str = r"\."


READINGS = {
    "ar": Reading(
        symbols=("و", "على", "في المئة", "رقم", "دولار", "جنيه", "درجة"),
        ordinal_ending="ون|ين|ث|ر|ى",
    ),
    "cs": Reading(
        symbols=("a", "na", "procento", "křížek", "dolar", "libra", "stupně"),
        ordinal_ending=r"\.(?=\s|$)",
        abbreviations={"dr": "doktor", "ing": "inženýr", "p": "pan"},
    ),
    "de": Reading(
        symbols=("und", "at", "prozent", "raute", "dollar", "pfund", "grad"),
        ordinal_ending=r"st|nd|rd|th|º|ª|\.(?=\s|$)",
        before_cents=" und ",
        abbreviations={"fr": "frau", "dr": "doktor", "st": "sankt", "co": "firma", "jr": "junior"},
    ),
    "en": Reading(
        symbols=("and", "at", "percent", "hash", "dollar", "pound", "degree"),
        ordinal_ending="st|nd|rd|th",
        decimal_comma=False,
        abbreviations=english.ABBREVIATIONS,
    ),
    "es": Reading(
        symbols=("y", "arroba", "por ciento", "numeral", "dolar", "libra", "grados"),
        ordinal_ending="º|ª|er|o|a",
        before_cents=" con ",
        abbreviations={
            "sra": "señora",
            "sr": "señor",
            "dr": "doctor",
            "dra": "doctora",
            "st": "santo",
            "co": "compañía",
            "jr": "junior",
            "ltd": "limitada",
        },
    ),
    "fr": Reading(
        symbols=("et", "arobase", "pour cent", "dièse", "dollar", "livre", "degrés"),
        ordinal_ending="º|ª|er|re|e|ème",
        before_cents=" et ",
        abbreviations={
            "mme": "madame",
            "mr": "monsieur",
            "dr": "docteur",
            "st": "saint",
            "co": "compagnie",
            "jr": "junior",
            "ltd": "limitée",
        },
    ),
    "hu": Reading(
        symbols=("és", "kukac", "százalék", "kettőskereszt", "dollár", "font", "fok"),
        ordinal_ending=r"\.|adik|edik|odik|ödik|ik",
        abbreviations={"dr": "doktor", "b": "bácsi", "nőv": "nővér"},
    ),
    "it": Reading(
        symbols=("e", "chiocciola", "per cento", "cancelletto", "dollaro", "sterlina", "gradi"),
        ordinal_ending="º|°|ª|o|a|i|e",
        before_cents=" e ",
        abbreviations={
            "sig": "signore",
            "dr": "dottore",
            "st": "santo",
            "co": "compagnia",
            "jr": "junior",
            "ltd": "limitata",
        },
    ),
    "ko": Reading(
        symbols=("그리고", "에", "퍼센트", "번호", "달러", "파운드", "도"),
        ordinal_ending="번째|번|차|째",
    ),
    "nl": Reading(
        symbols=("en", "bij", "procent", "hekje", "dollar", "pond", "graden"),
        ordinal_ending="de|ste|e",
        abbreviations={"dhr": "de heer", "mevr": "mevrouw", "dr": "dokter", "jhr": "jonkheer"},
    ),
    "pl": Reading(
        symbols=("i", "małpa", "procent", "krzyżyk", "dolar", "funt", "stopnie"),
        ordinal_ending="º|ª|st|nd|rd|th",
        abbreviations={"p": "pani", "m": "pan", "dr": "doktor", "sw": "święty", "jr": "junior"},
    ),
    "pt": Reading(
        symbols=("e", "arroba", "por cento", "cardinal", "dólar", "libra", "graus"),
        ordinal_ending="º|ª|o|a",
        before_cents=" e ",
        abbreviations={
            "sra": "senhora",
            "sr": "senhor",
            "dr": "doutor",
            "dra": "doutora",
            "st": "santo",
            "co": "companhia",
            "jr": "júnior",
            "ltd": "limitada",
        },
    ),
    "ru": Reading(
        symbols=("и", "собака", "процентов", "номер", "доллар", "фунт", "градус"),
        ordinal_ending="-й|-я|-е|-ое|-ье|-го",
        decimal_comma=False,
        abbreviations={"г-жа": "госпожа", "г-н": "господин", "д-р": "доктор"},
        abbreviation_ending=r"\b",
    ),
    "tr": Reading(
        symbols=("ve", "at", "yüzde", "diyez", "dolar", "sterlin", "derece"),
        ordinal_ending=r"\.|inci|nci|uncu|üncü",
        abbreviations={"b": "bay", "byk": "büyük", "dr": "doktor"},
    ),
    "zh": Reading(
        symbols=("和", "在", "百分之", "号", "美元", "英镑", "度"),
    ),
}
