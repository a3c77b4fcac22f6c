"""What a spreadsheet or an encoding has made of a text is not stored, by `convert` or `edit`."""

import json

import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from . import layouts
from .corpora import CLIPS, Clip, column, convert, noise, put, put_lines, write

ERRORS = (
    *("#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#SPILL!", "#ERROR!", "########", "Err:509"),
    *("#NOM?", "#¿NOMBRE?", "#¡VALOR!", "#WERT!", "#NV", "#N/B", "#ИМЯ?", "#Н/Д", "#DĚLENÍ_NULOU!"),
)
ENCODED = [
    text.encode("cp1252", "replace").decode("cp1252")
    for text in ("Привет, мир!", "你好", "Zażółć gęślą", "Это iPhone", "2024 года", "It is Иван.")
]
ENCODED += ["don?t go", "caf\ufffd au lait", "cafÃ© au lait", "Itâ€™s late", "РџСЂРёРІРµС‚"]
ENCODED += ["It‚Äôs late", "Hello ?????? world", "El se?or", "D?kuji", "Et voilÃ"]
REAL = [
    *(
        "What???",
        "#1 fan",
        "#YOLO",
        "#MeToo!",
        "Really?! Who?Me?",
        "¿Qué?",
        "Quoi ???",
        "Eh ? Non.",
    ),
    *("你好吗?ok", "so↓odesuka?wa↑taʃi", "#NAME? is an error.", "See a.com/?q=1", "Ich weiß…"),
    *("Её", "Ні! Ні! Ні!", "AMANHÃ…", "Error: 404"),
    *("what?no", "#WINNING!", "C’était l’école", "Quoi ??? Non."),
]


@pytest.fixture
def stored(dst):
    texts = ["- Yes please", "Un café.", "#N/A"]
    write([Utterance(f"c{n}", text=t, fields={"note": "x"}) for n, t in enumerate(texts)], dst)
    return dst


def test_damaged_texts_are_rejected_and_real_ones_stay(src):
    put(src / "a.wav", noise(0))
    rows = ((n, "a.wav", text) for n, text in enumerate([*ERRORS, *ENCODED, *REAL]))
    corpus, summary = convert(layouts.put_csv(src / "t.csv", [("id", "path", "text"), *rows]))
    assert column(corpus, "text") == REAL
    assert summary.rejected == {"damaged_text": len(ERRORS) + len(ENCODED)}
    assert "--as-written" in summary.first_rejection.message
    assert column(convert(src, as_written=True)[0], "text") == [*ERRORS, *ENCODED, *REAL]


@pytest.mark.parametrize("layout", layouts.ALL)
def test_in_every_format(layout, src):
    layout(src, [*CLIPS, Clip(6, "26", "#NAME?"), Clip(7, "26", "????? ???")])
    corpus, summary = convert(src)
    assert (len(corpus), summary.rejected) == (len(CLIPS), {"damaged_text": 2})


def test_a_damaged_label_costs_its_row_and_a_damaged_field_itself(src):
    put(src / "a.wav", noise(0))
    rows = ["#NAME?,a.wav,A,ann,1", "b,a.wav,A,#N/A,1", "c,a.wav,A,??,1", "d,a.wav,A,ann,#DIV/0!"]
    corpus, summary = convert(put_lines(src / "t.csv", ["id,path,text,speaker,score", *rows]))
    assert (column(corpus, "id"), "score" in corpus[0]) == (["d"], False)
    assert (summary.rejected, summary.notes) == ({"damaged_text": 3}, {"damaged_score_left_out": 1})


def test_edit_refuses_damaged_and_timed_texts(stored, src):
    before = repr(jd.Corpus(stored))
    for text in (*ERRORS, *ENCODED, "Un caf?, merci.", "[00:00.000 --> 00:02.000] Hi"):
        table = layouts.put_csv(src / "t.csv", [("id", "text"), ("c0", "Fine."), ("c1", text)])
        with pytest.raises(jd.InputError, match=r"t\.csv, line 3: .*Nothing was changed"):
            jd.edit(stored, table)
    for name in ("speaker", "note", "new"):
        with pytest.raises(jd.InputError, match="spreadsheet's error"):
            jd.edit(stored, {"id": ["c0"], name: ["#REF!"]})
    assert repr(jd.Corpus(stored)) == before


@pytest.mark.parametrize(
    ("old", "new"), [("007", "7"), ("1/2", "2-Jan"), ("3:30", "3:30:00 AM"), ("- Yes", "=- Yes")]
)
def test_edit_refuses_what_a_spreadsheet_makes_of_the_stored_text(old, new, stored, src):
    jd.edit(stored, {"id": ["c0"], "text": [old]})
    with pytest.raises(jd.InputError, match="what a spreadsheet makes of"):
        jd.edit(stored, put_lines(src / "t.csv", ["id,text", f"c0,{new}"]))
    assert jd.edit(stored, {"id": ["c0"], "text": [new]}).corpus[0]["text"] == new


def test_edit_takes_real_texts_and_what_is_stored_already(stored):
    for text in (*REAL, "Un café?"):
        jd.edit(stored, {"id": ["c1", "c2"], "text": [text, "#N/A"]})
        assert jd.Corpus(stored)[1]["text"] == text


def test_edit_refuses_columns_that_differ_only_in_case(stored, src):
    row = {"id": "c0", "text": "New.", "Text": "A title"}
    files = [
        put(src / "t.jsonl", json.dumps(row)),
        layouts.put_csv(src / "t.csv", [row, row.values()]),
    ]
    for table in (*files, [row]):
        with pytest.raises(jd.InputError, match=r"'text' and 'Text'.*--skip-column Text"):
            jd.edit(stored, table)


def test_edit_shifts_no_cell_and_names_an_encoding(stored, src):
    with pytest.raises(jd.InputError, match="line 2: The row has 4 cells"):
        jd.edit(stored, put_lines(src / "t.csv", ["id,text,speaker", "c0,Oh,no,", "c1,Oh,yes,"]))
    with pytest.raises(jd.InputError, match="--encoding cp1252"):
        jd.edit(stored, put(src / "t.csv", "id,text\nc0,Déjà\n".encode("cp1252")))
