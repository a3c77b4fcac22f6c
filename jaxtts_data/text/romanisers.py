"""Chinese, Japanese and Korean in Latin letters, by the libraries that XTTS and F5-TTS use."""

import functools
import importlib.metadata
import threading
from typing import Any

from jaxtts_data.base.errors import import_extra
from jaxtts_data.text.tokenizer import UnsupportedTextError

# MeCab, under cutlet, takes the `unidic` dictionary instead of `unidic-lite` if both are there.
_JAPANESE = ("cutlet", "fugashi", "jaconv", "unidic", "unidic-lite")
_PACKAGES = ("pypinyin", "rjieba", "hangul-romanize", *_JAPANESE)
_F5 = "F5Tokenizer, unless pinyin=False,"

# MeCab's words point into a buffer that its next call overwrites.
_CUTLET_LOCK = threading.Lock()


def versions() -> dict[str, str]:
    """The version of each installed package that bears on a romanised text."""
    return {
        name: package.version
        for name in _PACKAGES
        for package in list(importlib.metadata.distributions(name=name))[:1]
    }


def chinese(text: str) -> str:
    """Pinyin, with each syllable's tone as a digit: 你好 is "ni3hao3"."""
    pypinyin = import_extra("pypinyin", extra="zh", purpose="XTTSTokenizer, for Chinese,")
    readings = pypinyin.pinyin(text, style=pypinyin.Style.TONE3, neutral_tone_with_five=True)
    return "".join(choices[0] for choices in readings)


def jieba_words(text: str) -> list[str]:
    """The text in pieces: Chinese words, runs of letters and digits, and single marks."""
    return list(import_extra("rjieba", extra="f5", purpose=_F5).cut(text))


def spoken_pinyin(word: str) -> list[str]:
    """A word's syllables, with their tones as they are spoken: 你好 is "ni2", "hao3"."""
    pypinyin = import_extra("pypinyin", extra="f5", purpose=_F5)
    return list(pypinyin.lazy_pinyin(word, style=pypinyin.Style.TONE3, tone_sandhi=True))


def japanese(text: str) -> str:
    with _CUTLET_LOCK:
        romaniser = _cutlet()
        try:
            return str(romaniser.romaji(text))
        except (ValueError, LookupError) as error:
            raise UnsupportedTextError(
                "The Japanese text has a character that cutlet cannot romanise. Write it in kana."
            ) from error


def korean(text: str) -> str:
    purpose = "XTTSTokenizer, for Korean,"
    library = import_extra("hangul_romanize", extra="ko", purpose=purpose)
    rules = import_extra("hangul_romanize.rule", extra="ko", purpose=purpose)
    return str(library.Transliter(rules.academic).translit(text))


@functools.cache
def _cutlet() -> Any:
    purpose = "XTTSTokenizer, for Japanese,"
    cutlet = import_extra("cutlet", extra="ja", purpose=purpose)
    import_extra("unidic_lite", extra="ja", purpose=purpose)
    return cutlet.Cutlet()
