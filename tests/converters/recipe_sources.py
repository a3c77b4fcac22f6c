"""What the tests of the recipes' readers share."""

import json
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import jaxtts_data as jd

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)
RESAVES = {
    "bom_crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "blank_lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
}


def convert(layout, tmp_path, src=None, **options):
    """Returns the summary and the corpus. Each call has a destination of its own."""
    folder = Path(tempfile.mkdtemp(dir=tmp_path), "corpus")
    options = {"workers": 0, **layout.options, **options}
    return jd.converters.convert(src or layout.path, folder, **options), jd.Corpus(folder)


def assert_stored(corpus, rows, keys):
    assert [record["id"] for record in corpus] == [row["id"] for row in rows]
    for record, row in zip(corpus, rows, strict=True):
        for key in keys:
            expected = row[key] / 32768 if key == "audio" else row[key]
            np.testing.assert_array_equal(record[key], expected, err_msg=key)


def only_rejection(corpus):
    (entry,) = corpus.rejected()
    return entry["reason"], entry["message"]


def rows_out(summary):
    return summary.records + sum(summary.rejected.values())


def edit_json(path, change):
    entries = json.loads(path.read_text())
    change(entries)
    path.write_text(json.dumps(entries))


def resave(path, way):
    path.write_bytes(RESAVES[way](path.read_text(encoding="utf-8")))


def damage(path, place, byte):
    """Changes one byte or, if `byte` is None, cuts the file short."""
    data = path.read_bytes()
    place %= len(data)
    path.write_bytes(data[:place] + (b"" if byte is None else bytes([byte]) + data[place + 1 :]))
