import json

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from ..support import CHARACTERS, command, write
from .conftest import clips
from .extractors import Given, Heard, Letters

CHANGES = {
    "id": ["c1", "c3"],
    "text": ["Ça va, oui", None],
    "speaker": ["007", "12"],
    "language": ["French", None],
    "score": [0.5, 4.0],
}
CSV = 'id,text,speaker,language,score\nc1,"Ça va, oui",007,French,0.5\nc3,,12,,4\n'
EXCEL = "Utt ID;Transcript;Speaker;Lang;Score\r\nc1;Ça va, oui;007;FR;0,5\r\nc3;;12;;4\r\n;;;;\r\n"
ROWS = pa.table(CHANGES).to_pylist()


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parquet(path):
    pq.write_table(pa.table(CHANGES), path)
    return path


TABLES = {
    "csv": lambda folder: saved(folder / "a.csv", CSV),
    "excel": lambda folder: saved(folder / "a.csv", EXCEL.encode("utf-16")),
    "jsonl": lambda folder: saved(folder / "a.jsonl", "\n".join(map(json.dumps, ROWS))),
    "parquet": lambda folder: parquet(folder / "a.parquet"),
    "dict": lambda folder: CHANGES,
    "rows": lambda folder: ROWS,
    "pyarrow": lambda folder: pa.table(CHANGES),
    "pandas": lambda folder: pd.DataFrame(CHANGES).set_index("id"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_an_edited_corpus_is_what_converting_the_edited_source_gives(dst, tmp_path, kind):
    source = clips(["one", "two", "three", "four"], fields={"tags": ["a", {2: 1, 10: 2}], "n": 1})
    write(dst, source)
    shards = {file: file.read_bytes() for file in dst.glob("shards/*")}
    assert jd.edit(dst, TABLES[kind](tmp_path)).records == 2
    source[1] = source[1].replace(text="Ça va, oui", speaker="007", language="fr")
    source[3] = source[3].replace(speaker="12")
    for place, score in ((1, 0.5), (3, 4.0)):
        source[place] = source[place].replace(fields={**source[place].fields, "score": score})
    corpus, converted = jd.Corpus(dst), write(tmp_path / "again", source)
    assert repr(corpus) == repr(converted)
    assert corpus.index.equals(converted.index)
    assert jd.converters.verify(dst).problems == ()
    jd.converters.prune(dst, keep=1)
    assert shards == {file: file.read_bytes() for file in dst.glob("shards/*")}


def test_edits_reach_tokens_and_exports_and_outlast_attaching_and_appending(path, tmp_path):
    before = jd.text.Tokens(jd.Corpus(path), CHARACTERS).lengths[0]
    jd.edit(path, {"id": ["c0"], "text": ["one more"], "mood": ["glad"]})
    assert jd.text.Tokens(jd.Corpus(path), CHARACTERS).lengths[0] == before + 5
    jd.converters.attach(path, "x", {"c0": [1]})
    write(path, clips(["five"], 4), append=True)
    assert jd.converters.verify(path).ok
    jd.converters.export(path, tmp_path / "out")
    jd.converters.convert(tmp_path / "out", tmp_path / "back", workers=0)
    record = jd.Corpus(tmp_path / "back")[0]
    assert (record["text"], record["mood"]) == ("one more", "glad")


def test_undoing_an_edit_restores_the_corpus(path):
    before = jd.Corpus(path)
    jd.edit(path, {"id": ["c0"], "text": [""], "score": [1]})
    assert jd.Corpus(path)[0]["text"] == ""
    jd.edit(path, {"id": ["c0"], "text": ["one"], "score": [""]})
    assert repr(jd.Corpus(path)) == repr(before)
    assert jd.Corpus(path).columns == before.columns


def test_the_index_itself_can_be_edited_and_passed_back(dst):
    write(dst, clips(["one", "two"], fields={"Tags": ["a"]}, arrays={"x": [1, 2]}))
    frame = jd.Corpus(dst).index.to_pandas()
    frame.loc[1, "text"] = "new"
    done = jd.edit(dst, frame)
    assert done.changed == {"text": 1}
    assert "duration" in done.left_out


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "NA"], [1, -2, None]),
        (["1", "1e-3", "\u22120.5"], [1.0, 0.001, -0.5]),
        (["0,5", "1,234", ""], [0.5, 1.234, None]),
        (["007", "12", "1"], ["007", "12", "1"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["none", "rain", "3"], ["none", "rain", "3"]),
    ],
)
def test_a_column_of_numbers_is_stored_as_numbers(path, tmp_path, cells, values):
    lines = "".join(f"c{n};{cell}\n" for n, cell in enumerate(cells))
    jd.edit(path, saved(tmp_path / "a.csv", f"id;value\n{lines}"))
    assert repr([record.get("value") for record in jd.Corpus(path)]) == repr([*values, None])


def test_a_field_keeps_its_type(dst, tmp_path):
    write(dst, clips(["one", "two"], fields={"book": "x", "score": 0.5}))
    jd.edit(dst, saved(tmp_path / "a.csv", "id,book,score\nc0,1984,1\n"))
    assert repr((jd.Corpus(dst)[0]["book"], jd.Corpus(dst)[0]["score"])) == "('1984', 1.0)"
    with pytest.raises(jd.InputError, match="line 2: 'score' holds numbers, not 'good'"):
        jd.edit(dst, saved(tmp_path / "a.csv", "id,score\nc0,good\n"))
    with pytest.raises(jd.InputError, match="row 0: 'score' holds numbers"):
        jd.edit(dst, {"id": ["c0"], "score": ["n/a"]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "id,text\nc0,new\nc9,new\nc8,new\n",
            "2 rows of 3: 'c9', 'c8'. The first is at a.csv, line 3",
        ),
        ("id,text\nc0,new\nc0,newer\n", "two values of 'text'"),
        ("id,text\nc0,new\nc1,yes, it is\n", "line 3"),
        ("c0,new\n", "needs a header"),
        ("text,speaker\nnew,me\n", "needs a column `id`"),
        ("id;n\nc0;1,234\n", "decimal or a thousands mark"),
        ("id;n;score\nc0;1.200;0,5\n", "decimal or a thousands mark"),
        ("id;n\nc0;1 200\nc1;3\n", "line 2: 'n' holds numbers"),
        ("id,n\nc0,0.5\nc1,#DIV/0!\n", "line 3: 'n' holds numbers"),
        ('{"id": "c0", "text": "new"}\n{"id": "c1", "text": {}}\n', "line 2"),
    ],
)
def test_a_bad_table_changes_nothing(path, tmp_path, content, message):
    manifest = (path / "manifest.json").read_bytes()
    result = command("edit", path, saved(tmp_path / "a.csv", content), "--speaker", "me")
    assert result.returncode == 1
    assert message in result.stderr
    assert (path / "manifest.json").read_bytes() == manifest


def test_a_forgotten_language_is_one_command(dst, tmp_path):
    source = [*clips(["one"], language=""), *clips(["zwei"], 1, language="de")]
    write(dst, source)
    assert "1 record kept another language" in command("edit", dst, "--language", "English").stdout
    assert repr(jd.Corpus(dst)) == repr(write(tmp_path / "again", source, language="en"))
    command("edit", dst, "--language", "pt_br", "--overwrite")
    assert set(jd.Corpus(dst).column("language").to_pylist()) == {"pt-BR"}


def test_the_quotes_of_excels_tab_separated_text_do_not_become_text(path, tmp_path):
    file = saved(tmp_path / "a.txt", 'id\ttext\r\nc0\t"Yes, sir"\r\nc1\tNo\r\n'.encode("utf-16"))
    with pytest.raises(jd.InputError, match="line 2 has a cell in quotes"):
        jd.edit(path, file)
    jd.edit(path, file, quoting="csv")
    assert jd.Corpus(path)[0]["text"] == "Yes, sir"


def test_a_models_text_that_the_table_repeats_survives_a_new_language(dst):
    write(dst, clips(["", ""]))
    parts = {"reads": ["language"], "fields": ["text"]}
    jd.compute(
        dst, Given(parts | {"extract": lambda _, rs: [{"text": "heard"} for _ in rs]}), workers=0
    )
    jd.edit(dst, {"id": ["c0"], "text": ["heard"]}, language="fr", overwrite=True)
    corpus = jd.Corpus(dst)
    assert corpus.column("text").to_pylist() == ["heard", ""]
    assert corpus[0]["text_labelled_by"]


def test_a_forgotten_language_costs_no_transcript(dst):
    write(dst, [Utterance("a", audio=[0.0] * 100, sample_rate=8000)], language="")
    parts = {"reads": ["language"], "fields": ["text"]}
    jd.compute(dst, Given(parts | {"extract": lambda *_: [{"text": "heard"}]}), workers=0)
    assert jd.edit(dst, language="en").stale == {}
    record = jd.Corpus(dst)[0]
    assert (record["language"], record["text"]) == ("en", "heard")
    assert record["text_labelled_by"]


def test_a_misspelt_column_is_shown_as_new(path):
    assert "New columns: 'txet'." in str(jd.edit(path, {"id": ["c1"], "txet": ["Hello"]}))


@pytest.fixture
def voices(dst):
    source = clips(["one", "two", "three"], language="en")
    write(dst, [c.replace(speaker=s) for c, s in zip(source, ["ann", "bob", "ann"], strict=True)])
    return dst


def test_the_indexs_own_ids_are_not_taken_for_labels(voices, tmp_path):
    frame = jd.Corpus(voices).index.select(["id", "speaker_id", "language_id"]).to_pandas()
    frame.assign(mos=4.5).to_csv(tmp_path / "a.csv")
    done = jd.edit(voices, tmp_path / "a.csv")
    assert (done.changed, done.left_out) == ({"mos": 3}, ("speaker_id", "language_id"))
    for column, cells in (("speaker_id", [1, 1, 0]), ("speaker_id", "0x0"), ("language_id", "111")):
        with pytest.raises(jd.InputError, match=f"{column} [01] could be a name"):
            jd.edit(voices, frame.assign(**{column: list(cells)}))
    assert jd.edit(voices, {"id": ["c0"], "speaker_id": ["p225"]}).corpus[0]["speaker"] == "p225"


def through_csv(index, folder):
    index.to_pandas().to_csv(folder / "a.csv", index=False, float_format="%.12g")
    return folder / "a.csv"


@pytest.mark.parametrize("way", [lambda index, _: index, lambda i, _: i.to_pandas(), through_csv])
def test_passing_the_index_back_changes_nothing(dst, tmp_path, way):
    fields = {
        "mixed": [3, "three", True, [3]],
        "gaps": [1, None, 2**60 + 1, 4],
        "score": [1, 1 / 3, None, 2**60 + 1],
        "note": ["", " a ", "n/a", "#REF!"],
        "flag": [True, None, False, True],
    }
    source = clips([" one ", "two", "caf?", ""])
    for n, each in enumerate(source):
        source[n] = each.replace(fields={k: v[n] for k, v in fields.items() if v[n] is not None})
    index = write(dst, source).index
    if way is through_csv:  # Twelve digits cannot hold these.
        index = index.slice(0, 2)
    assert jd.edit(dst, way(index, tmp_path)).changed == {}
    assert jd.edit(dst, {"id": ["c0"], "mixed": ["4"], "gaps": [7.0]}).records == 1
    assert repr([jd.Corpus(dst)[0][name] for name in ("mixed", "gaps")]) == "[4, 7]"


@pytest.mark.parametrize("cells", [[4.5, "n/a"], ["?", 4], [True, "no"], [1, True], [1.5, [2]]])
def test_one_word_does_not_turn_a_new_column_into_text(path, tmp_path, cells):
    lines = (json.dumps({"id": f"c{n}", "score": cell}) for n, cell in enumerate(cells))
    with pytest.raises(jd.InputError, match=r"line [12]: 'score' holds"):
        jd.edit(path, saved(tmp_path / "a.jsonl", "\n".join(lines)))


@pytest.mark.parametrize("names", [None, ["id", "text", "words"], ["id", "words"]])
def test_an_old_copy_revives_no_computed_value(path, names):
    index = jd.compute(path, Letters(), workers=0).corpus.index
    sheet = index.select(names or index.column_names).to_pylist()
    if "text" in sheet[0]:
        sheet[0]["text"] = "new"
    jd.edit(path, {"id": ["c0"], "text": ["new"]})
    for _ in range(2):
        assert jd.edit(path, sheet).computed == {"words": 1}
        assert jd.compute(path, Letters(), workers=0).corpus[0]["words"] == [["new", 0.5]]
    assert jd.edit(path, {"id": ["c0"], "words": [["mine"]]}).corpus[0]["words"] == ["mine"]


def test_an_old_copy_neither_marks_a_correction_nor_brings_back_a_replaced_transcript(dst):
    write(dst, clips(["", ""]))
    sheet = jd.compute(dst, Heard(), workers=0).corpus.index.to_pylist()
    sheet[0]["text"] = "mine"
    for _ in range(2):
        assert "text_labelled_by" not in jd.edit(dst, sheet).corpus[0]
    jd.compute(dst, Heard("better"), workers=0, overwrite=True)
    with pytest.raises(jd.InputError, match="that ear gave 'c1'"):
        jd.edit(dst, sheet)


def test_a_table_takes_the_flags_of_conversion(path, tmp_path):
    file = saved(tmp_path / "a.csv", "id,text,Text\nc0,na?ve,other\n")
    assert "--skip-column Text" in command("edit", path, file).stderr
    assert "--as-written" in command("edit", path, file, "--skip-column", "Text").stderr
    command("edit", path, file, "--skip-column", "Text", "--as-written")
    assert jd.Corpus(path)[0]["text"] == "na?ve"


def test_text_that_pandas_has_read_as_numbers_stays_as_it_was(dst, tmp_path):
    index = write(dst, clips(["one"], speaker="007", fields={"take": "1.10"})).index
    assert jd.edit(dst, pd.read_csv(through_csv(index, tmp_path))).changed == {}


def test_a_new_text_warns_of_phones_that_were_not_computed(dst, caplog):
    write(dst, [jd.converters.Utterance(id, text="Hi.") for id in "ab"])
    jd.converters.attach(dst, "phone_id", {"a": [1, 2]})
    jd.edit(dst, {"id": ["b"], "text": ["Bye."]})
    assert not caplog.text
    jd.edit(dst, {"id": ["a", "b"], "text": ["So.", "So."]})
    assert "'phone_id' of 1 record" in caplog.text


def test_no_selection_drops_a_mended_record_for_its_stale_field(dst):
    write(dst, clips(["size", "two", "x"]))

    def extract(_, records):
        return [{"size": len(record["text"])} for record in records]

    sizes = Given({"reads": ["text"], "fields": ["size"], "extract": extract})
    jd.compute(dst, sizes, workers=0)
    jd.edit(dst, {"id": ["c2"], "text": ["three"]})
    corpus, long = jd.Corpus(dst), pc.field("size") > 3
    for condition in ({"mask": long}, {"size": 4}):
        with pytest.raises(jd.CorpusError, match="'size': it is stale in 1 record"):
            corpus.select(**condition)
    assert len(corpus.select(~corpus.computed["size"].changed).select(long)) == 1
    assert len(corpus.select(long, ids=["c0", "c1"])) == 1
    assert len(corpus.select(pc.field("text") == "size")) == 1
    jd.compute(dst, sizes, workers=0)
    assert len(jd.Corpus(dst).select(long)) == 2
