"""What a transcript holds besides words, in any script: tags, and the marks that end a clause."""

import re
import unicodedata

from jaxtts_data.text.tokenizer import UnsupportedTextError

PUNCTUATION = (",", ".", "!", "?")
MARKS = (*PUNCTUATION, "<B_start>", "<B_end>", "<I_start>", "<I_end>")
"""What phones hold besides words: punctuation, and CapSpeech's marks round a sound effect."""

SOUND_MARK = re.compile(r"(<[BI]_(?:start|end)>)")

# Each script's punctuation, as the ASCII that does its job.
_PLAIN = str.maketrans(
    {"…": "..."}
    | dict.fromkeys("।॥。｡۔։።᙮။។៕꓿", ".")
    | dict.fromkeys("؟፧⁇⁉⁈‽⸮", "?")
    | {"‼": "!"}
    | dict.fromkeys("،؛、､፣፤፥፦՝၊៖", ",")
    | dict.fromkeys("‘’ʼ`´′", "'")
    | dict.fromkeys("“”„‟«»‹›‚″「」『』《》〈〉", '"')
    | dict.fromkeys("‐‑־", "-")
    | dict.fromkeys("¿¡፡\u200b", " ")
    | dict.fromkeys("—―", " -- ")
    | dict.fromkeys("\xad\u2060\ufeff\u200e\u200f\u061c\ufe0fـ՛", "")
    | dict(zip("【】〔〕٪٫٬", "[][]%.,", strict=True))
    | {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # The wide forms.
)
# These end a clause even between digits or letters, with no space after them.
_FINAL = re.compile("([…।॥。۔։።，；！？、])")
_EVENT = (
    r"(?:laugh|chuckl|giggl|sigh|cough|sniff|groan|gasp|yawn|sneez|inhal|exhal|breath|whisper|sob"
    r"|scream|mumbl|whistl|burp|clap|hum|sing|cry|cri|grunt|snort|beep|paus|nois|smack)"
    r"(?:e|e?s|[bmp]?ing|ter|le|les|ling)?|applause|music|silence|inaudible|unintelligible"
    r"|crosstalk|clears? throat|lipsmack|unk|spn|lacht|lachen|gelächter|seufzt|hustet|musik|applaus"
    r"|rires?|soupirs?|musique|applaudissements|risas?|ríe|risos|risate|suspir[ao]|m[uú]sica"
    r"|aplausos|applausi|смех|сме[её]тся|вздыхает|музыка|аплодисменты|大?笑[声聲い]?|掌[声聲]|鼓掌"
    r"|咳嗽|音[乐樂楽]|拍手|웃음|박수|음악"
)
_SPEAKER = r"(?:s|spk|speaker)[ _]?\d+"
_TAG = re.compile(
    rf"(?!{SOUND_MARK.pattern})<[|/]?[^\W\d][^<>]{{0,80}}>|<\|[^<>]*\|>"
    rf"|[\[{{(*] ?(?i:{_EVENT}|{_SPEAKER}) ?[\]}})*]:?|\[[a-zA-Z]+_\w+\]"
    rf"|(?:^|(?<=[.!?] ))(?i:{_SPEAKER}):"
)
_BRACKETED = re.compile(
    rf"\[[^\[\]]*\]|\{{[^{{}}]*\}}|&#?\w+;|\((?:\w+ )?(?i:{_EVENT})(?: \w+)?\)"
    r"|\*\w[^*]*\*|\w+\*\*+|\+\+\w+\+\+|(?<!\S)[:;]-?[DPpO]\b"
    # A few words in round brackets, outside any sentence, are how subtitles name a sound.
    r"|(?:^|(?<=[.!?] ))\([^\W\d]{3,}(?: [^\WA-Z]+){0,2}\)(?!,| [a-z])"
)
_CONTEXT = 40


def unreadable(word: str, why: str = "has no sure reading") -> UnsupportedTextError:
    return UnsupportedTextError(
        f"The text has {word[:40]!r}, which {why}. Write it as it is said, or give its phones in "
        "a --lexicon."
    )


def plain(text: str, language: str) -> str:
    """Composed text without tags, whose punctuation and digits are ASCII.

    Raises:
        UnsupportedTextError: if it has brackets that may hold either a tag or spoken words.
    """
    text = unicodedata.normalize("NFC", text)
    if language == "el":  # Its question mark looks like a semicolon, and composes into one.
        text = text.replace(";", "?").replace("·", ",")
    if language == "hy":
        text = _armenian(text)
    text = in_ascii(_FINAL.sub(r"\1 ", text))
    text = _TAG.sub(" ", " ".join(text.split()))
    if found := _BRACKETED.search(text):
        raise UnsupportedTextError(
            f"The text has {found[0][:40]!r}, which may be a tag or spoken words. Write a tag in "
            "angle brackets, as in <laugh>, and words without brackets or stars."
        )
    return " ".join(text.split())


def in_ascii(text: str) -> str:
    """With its punctuation, digits and wide letters in ASCII."""
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text.translate(_PLAIN))


def _armenian(text: str) -> str:
    """It marks a question or a cry on the stressed word, and often types a colon for its stop."""

    def moved(sentence: re.Match[str]) -> str:
        mark = "?" if "՞" in sentence[1] else "!" if "՜" in sentence[1] else "." * len(sentence[2])
        return re.sub("[՞՜]", "", sentence[1]) + mark

    return re.sub(r"([^։:]+)(։|:(?!\d)|$)", moved, text).replace("․", ",")


def around(match: re.Match[str]) -> tuple[str, str]:
    """The few words before a match, and those after it."""
    start, end = match.span()
    return match.string[max(start - _CONTEXT, 0) : start], match.string[end : end + _CONTEXT]


def mark_of(punctuation: str) -> str:
    """The one of , . ! ? that stands for a run such as "?!" or ";"."""
    return next((mark for mark in "?!." if mark in punctuation), ",")
