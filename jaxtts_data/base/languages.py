"""One spelling for each language, however a manifest or a user wrote it."""

import functools
import re
import unicodedata
from collections.abc import Collection

# Each entry is a language's code, and then its other spellings: ISO 639's three-letter codes, its
# names, and the country codes that trainers use in its place (Bert-VITS2's JP, MeloTTS's KR).
_TABLE = """
af afr afrikaans; am amh amharic; ar ara arabic العربية; as asm assamese; az aze azerbaijani;
be bel belarusian; bg bul bulgarian; bn ben bengali bangla; bo bod tibetan; bs bos bosnian;
ca cat catalan; cs ces cze cz czech čeština; cy cym welsh; da dan dk danish dansk;
de deu ger german deutsch; el ell gre gr greek; en eng english; eo epo esperanto;
es spa sp spanish español espanol; et est estonian; eu eus basque; fa fas persian farsi;
fi fin finnish suomi; fil filipino; fr fra fre french français francais; ga gle irish;
gl glg galician; gu guj gujarati; ha hau hausa; he heb hebrew; hi hin hindi हिन्दी हिंदी;
hr hrv croatian; hu hun hungarian magyar; hy hye armenian; id ind indonesian; ig ibo igbo;
is isl icelandic; it ita italian italiano; ja jpn jp jap japanese 日本語 日语 日文;
jv jav javanese; ka kat georgian; kk kaz kazakh; km khm khmer; kn kan kannada;
ko kor kr korean 한국어 韩语 韩文; ky kir kyrgyz; la lat latin; lb ltz luxembourgish; lg lug ganda;
ln lin lingala; lo lao; lt lit lithuanian; lv lav latvian; mi mri maori; mk mkd macedonian;
ml mal malayalam; mn mon mongolian; mr mar marathi; ms msa malay; mt mlt maltese; my mya burmese;
nb nob; ne nep nepali; nl nld dut dutch nederlands; no nor norwegian norsk; oc oci occitan;
om orm oromo; or ori odia oriya; pa pan punjabi; pl pol polish polski; ps pus pashto;
pt por portuguese português portugues; ro ron romanian; ru rus russian русский; rw kin kinyarwanda;
sd snd sindhi; si sin sinhala; sk slk slovak; sl slv slovenian; sn sna shona; so som somali;
sq sqi albanian; sr srp serbian; sv swe swedish svenska; sw swa swahili; ta tam tamil;
te tel telugu; tg tgk tajik; th tha thai; tl tgl tagalog; tr tur turkish türkçe; tt tat tatar;
ug uig uyghur; uk ukr ua ukrainian українська; ur urd urdu; uz uzb uzbek; vi vie vn vietnamese;
wo wol wolof; xh xho xhosa; yo yor yoruba; yue cantonese cantonese_chinese 粤语 粵語;
zh zho chi cmn cn chinese mandarin mandarin_chinese 中文 汉语 普通话; zu zul zulu
"""
_CODES = {
    spelling.replace("_", " "): entry.split()[0]
    for entry in _TABLE.split(";")
    for spelling in entry.split()
}
_TAG = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{2,8})+)")
_REGION_OR_SCRIPT = re.compile(r"[A-Z]{2}|419|Han[st]|Latn|Cyrl|Arab|Deva|Jpan|Kore|Guru|Mong")
# In a column without a name, these are more likely people than languages.
_FIRST_NAMES = frozenset(
    {"ara", "bel", "ben", "cat", "dan", "fin", "kat", "lin", "mal", "mar", "mya", "ori", "ron"}
)


@functools.lru_cache(maxsize=1024)
def language_code(name: str) -> str:
    """The form in which a language is stored.

    "EN", "eng" and "English" give "en", and "JP" gives "ja". A region or a script stays, written as
    BCP 47 writes it: "pt_br" gives "pt-BR". Any other name is only put in lower case.
    """
    name = " ".join(unicodedata.normalize("NFKC", name).lower().split()).rstrip(".")
    if not (tag := _TAG.fullmatch(name)):
        return _CODES.get(name, name)
    subtags = re.split("[-_]", tag[2])[1:]
    return "-".join([_CODES.get(tag[1], tag[1]), *map(_cased, subtags)])


def base_language(name: str) -> str:
    """A language's code without its region or script: "pt" for "pt_br"."""
    return language_code(name).partition("-")[0]


def is_language(name: str) -> bool:
    """Whether a cell plainly names a known language, with or without a region or a script.

    "en_female" and "Kaz" do not: they are how speakers are named.
    """
    language, *subtags = language_code(name).split("-")
    written_as_name = len(name) == 3 and name.istitle() and language != "en"
    if written_as_name or name.lower() in _FIRST_NAMES:
        return False
    return language in _CODES and all(map(_REGION_OR_SCRIPT.fullmatch, subtags))


def _cased(subtag: str) -> str:
    """A region has two letters, as in "BR", and a script has four, as in "Hans"."""
    return {2: subtag.upper(), 4: subtag.title()}.get(len(subtag), subtag)


def as_stored(name: str, stored: Collection[str]) -> str:
    """A language as a corpus spells it, such as "en" for "EN". If it has none, `name` itself."""
    if name in stored:
        return name
    return next((known for known in stored if language_code(known) == language_code(name)), name)
