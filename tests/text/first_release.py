"""The changelog's upgrade step for a run that was stored with `legacy_refusals=True`."""

import re

import jaxtts_data as jd


class XTTSTokenizer(jd.text.XTTSTokenizer):  # A stored state may hold this name and fingerprint.
    fingerprint = jd.text.XTTSTokenizer.fingerprint

    def encode(self, text, language):
        code = language[:2].lower()
        plain = (text.replace("İ", "i") if code == "tr" else text).replace('"', "").lower()
        if code not in ("en", "hi") and (
            code in ("ja", "ko", "zh")
            or re.search(r"\d", text)
            or self.clean(text, language).split() != plain.split()
        ):
            raise jd.text.UnsupportedTextError("This run began without such texts.")
        return super().encode(text, language)
