import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
from parselmouth.praat import call
from praatio import textgrid

import jaxtts_data as jd
from jaxtts_data.amphion import PHONES
from jaxtts_data.extractors import Alignment
from jaxtts_data.extractors.agreement import disagreement

from ..support import clip, write
from .results import computed, failures, phones

WORDS = [(0.2, 0.4, "grüß"), (0.6, 0.8, "dich")]
SOUNDS = [(0.2, 0.28, "ɡ"), (0.28, 0.4, "yː"), (0.6, 0.8, "ç")]


def mfa(path, words=WORDS, sounds=SOUNDS, seconds=1.0, form="long_textgrid", speaker=""):
    """Saves a TextGrid through praatio, as the Montreal Forced Aligner does."""
    grid = textgrid.Textgrid(0, seconds)
    for name, entries in (("words", words), ("phones", sounds)):
        grid.addTier(textgrid.IntervalTier(speaker + name, entries, 0, seconds))
    path.parent.mkdir(exist_ok=True, parents=True)
    grid.save(str(path), form, includeBlankSpaces=True)
    return path


def praat(command):
    """Opens a file in Praat, adds a tier of points, and saves it. Beyond ASCII, that is UTF-16."""

    def save(path):
        grid = call("Read from file", str(mfa(path)))
        grid = grid[0] if isinstance(grid, list) else grid
        call(grid, "Insert point tier", 1, "tones")
        call(grid, "Insert point", 1, 0.5, 'H* "high"')
        call(grid, command, str(path))

    return save


def resaved(change, **options):
    return lambda path: path.write_bytes(change(mfa(path, **options).read_text("utf-8")))


def german(number, **labels):
    return clip(number, **{"text": "Grüß dich!", "language": "de", **labels})


FORMS = {
    "mfa": mfa,
    "mfa_short": lambda path: mfa(path, form="short_textgrid"),
    "mfa_speaker_tiers": lambda path: mfa(path, speaker="Anna - "),
    "praat": praat("Save as text file"),
    "praat_short": praat("Save as short text file"),
    "windows": resaved(lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "no_last_line_end": resaved(lambda text: text.strip().encode(), form="short_textgrid"),
    "decomposed": resaved(lambda text: text.replace("ç", "c\u0327").encode()),
    "nested": lambda path: mfa(path.parent / "book/anna" / f"{path.stem}.textgrid"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_textgrid_gives_phones_durations_and_words(src, dst, form):
    FORMS[form](src / "clip-0.TextGrid")
    write(dst, [german(0)])
    corpus = computed(dst, Alignment(textgrids=src))
    assert phones(corpus) == "sil ɡ yː sp ç sil"
    assert corpus[0]["durations"].tolist() == [15, 6, 9, 15, 15, 15]
    assert corpus[0]["words"] == [["grüß", 0.2, 0.4], ["dich", 0.6, 0.8]]


def test_a_missing_or_wrong_textgrid_fails_its_record_alone(src, dst):
    mfa(src / "clip-1.TextGrid", seconds=1.5)
    mfa(src / "clip-2.TextGrid", words=[(0.2, 0.8, "guten morgen")])
    resaved(lambda text: text[:-30].encode(), form="short_textgrid")(src / "clip-3.TextGrid")
    resaved(lambda text: text.replace("phones", "IPA").encode())(src / "clip-4.TextGrid")
    praat("Save as binary file")(src / "clip-5.TextGrid")
    (src / "clip-6.TextGrid").write_text("")
    mfa(src / "clip-7.TextGrid", sounds=[])
    for path in ("a/clip-8", "b/clip-8", "clip-9"):
        mfa(src / f"{path}.TextGrid")
    write(dst, [german(n) for n in range(10)])
    causes = ["missing_textgrid", "lasts 1.50 s, and the audio 1.00 s", "other words"]
    causes += ["stop before its end", "'words', 'IPA'", "Save as text file", "no TextGrid"]
    causes += ["no phones", "'a/clip-8.TextGrid', 'b/clip-8.TextGrid'"]
    for message, cause in zip(
        failures(dst, Alignment(textgrids=src)).values(), causes, strict=True
    ):
        assert cause in message


def spoken(path, words, phones=None):
    """A TextGrid of one second, in which each word has one phone."""
    words = words.split()
    spans = list(itertools.pairwise(np.linspace(0, 1, len(words) + 1).round(4).tolist()))
    phones = phones.split() if phones else "a" * len(words)
    tiers = (
        [(*span, label) for span, label in zip(spans, labels, strict=True) if label != "-"]
        for labels in (words, phones)
    )
    mfa(path, *tiers)


SAME = [
    ("en", "In 1460.", "in fourteen sixty"),
    ("", "In 1460.", "in 1460"),
    ("en", "The 21st, 3 or 105 men", "the twenty first three or one hundred five men"),
    ("en", "Mrs. Lee paid $2.50 & 5%!", "missus lee paid two dollars fifty and five percent"),
    ("en", "“Lower-case”—don’t, U.S.A.", "lower case don't u s a"),
    ("en", "[S1] Well <laugh> yes (sighs)", "well yes"),
    ("en", "Well <laugh> yes (sir)", "[noise] well <laugh> yes sir"),
    ("en", "By Sweynheim, at Rome", "by <unk> at rome"),
    ("en", "$20 million, £1 or $5-10", "twenty million dollars a pound or five to ten dollars"),
    ("en", "1,001 on 5 May in 101", "a thousand and one on the fifth of may in one oh-one"),
    ("en", "Don´t sell Aloha™ in Hawaiʻi", "don't sell aloha in hawai'i"),
    ("fr", "L'homme, peut-être", "l' homme peut être"),
    ("de", "Am 3. Mai: GRÜSSE", "am dritten mai grüße"),
    ("tr", "İyi IŞIK", "iyi ışık"),
    ("ru", "До 2 часов", "до двух часов"),
    ("hi", "नमस्ते दोस्तों।", "नमस्ते दोस्तों"),
    ("zh", "你好，我有3个。", "你好 我 有 三个"),
    ("zh", "你好，银行", "ni2 hao3 yín hang"),
]
OTHER = [
    ("en", "in being very modern", "in being quite modern", "'quite' where the text has 'very'"),
    ("en", "He saw the cats", "he saw the cat", "'cats'"),
    ("en", "He saw the cat.", "he saw the cart", "'cat.'"),
    ("en", "It is not so", "it is so", "'not'"),
    ("en", "It is so", "it is not so", "'not'"),
    ("en", "It is", "it is so", "'so' after the text's end"),
    ("en", "It is so, they say", "it is", "has ended where the text has 'so,'"),
    ("en", "Man bites dog", "dog bites man", "'man'"),
    ("en", "In 1470.", "in fourteen sixty", "the text has"),
    ("en", "In 1470.", "in 1460", "'1470'"),
    ("en", "In 1460 he left", "in fourteen sixty she left", "'he'"),
    ("en", "All 5 men left", "all men left", "the text has"),
    ("en", "It cost $5.", "it cost six dollars", "the text has"),
    ("en", "Up 50%", "up sixty percent", "the text has"),
    ("en", "The 21st day", "the twenty second day", "the text has"),
    ("en", "All 1,000 men", "all two thousand men", "the text has"),
    ("en", "My 2 cats", "my three big cats", "the text has"),
    ("en", "By a man at Rome", "by <unk> at rome", "'man'"),
    ("de", "Das ist schön", "das ist schon", "'schön'"),
    ("de", "Es sind 12 Tage", "es sind elf tage", "the text has"),
    ("ru", "Доброе утро", "good morning", "'доброе'"),
    ("hi", "वह काम है", "वह कम है", "'काम'"),
    ("zh", "再见", "ni3 hao3", "'再见'"),
    ("zh", "我很好", "他 很 好", "'他'"),
]


def test_a_text_may_be_written_otherwise_than_it_is_said(src, dst):
    for n, (_, _, words) in enumerate(SAME):
        spoken(src / f"clip-{n}.TextGrid", words)
    write(dst, [clip(n, language=code, text=text) for n, (code, text, _) in enumerate(SAME)])
    assert failures(dst, Alignment(textgrids=src)) == {}


@pytest.mark.parametrize(("language", "text", "words", "cause"), OTHER)
def test_one_other_word_is_a_mismatch(language, text, words, cause):
    assert cause in disagreement(text, words.split(), language)


def test_a_corrected_text_does_not_get_its_old_textgrid_again(src, dst):
    for number in range(2):
        mfa(src / f"clip-{number}.TextGrid")
    write(dst, [german(0), german(1)])
    computed(dst, Alignment(textgrids=src))
    jd.edit(dst, {"id": ["clip-0", "clip-1"], "text": ["Grüß mich!", "Grüß dich?"]})
    assert list(failures(dst, Alignment(textgrids=src))) == ["clip-0"]
    assert jd.Corpus(dst).computed["durations"].made.tolist() == [False, True]


def test_words_need_phones(src, dst):
    cases = ["a b c spn", "spn spn spn spn", "a spn b SPN", "a b c -", "a sil b c"]
    for n, sounds in enumerate(cases):
        spoken(src / f"clip-{n}.TextGrid", "one two three four", sounds)
    mfa(src / "clip-5.TextGrid", words=[])
    write(dst, [clip(n, text="") for n in range(6)])
    causes = ["spn for 4 of its 4", "2 of its 4", "word 'four'", "word 'two'", "no words"]
    for message, cause in zip(
        failures(dst, Alignment(textgrids=src)).values(), causes, strict=True
    ):
        assert cause in message


def test_mfas_own_files_agree_with_their_texts_and_with_none_that_lacks_a_word(reference):
    lines = (reference / "data/ljspeech/filelist.txt").read_text().splitlines()
    texts = {Path(line.split("|")[0]).stem: line.split("|")[1] for line in lines}
    for path in (reference / "data/alignments").iterdir():
        labels = [e.label for e in textgrid.openTextgrid(str(path), False).getTier("words").entries]
        words = texts[path.stem].split()
        assert not disagreement(" ".join(words), labels, "en")
        for n in range(len(words)):
            assert disagreement(" ".join(words[:n] + words[n + 1 :]), labels, "en"), words[n]


def test_speakers_files_of_one_name_do_not_mix(src, dst):
    for speaker in "ab":
        mfa(src / speaker / "1.TextGrid", sounds=[(0, 1, speaker)])
    write(dst, [german(0, id=f"{speaker}/1", speaker=speaker, text="") for speaker in "abc"])
    assert list(failures(dst, Alignment(textgrids=src))) == ["c/1"]
    assert [phones(jd.Corpus(dst), n) for n in range(2)] == ["a", "b"]


def test_a_chapter_may_have_the_name_of_another_speaker(src, dst):
    mfa(src / "19/198/clip-0.TextGrid")
    mfa(src / "198/209/clip-1.TextGrid")
    write(dst, [german(0, speaker="19"), german(1, speaker="198")])
    assert failures(dst, Alignment(textgrids=src)) == {}


def test_a_changed_folder_needs_overwrite_and_moves_no_id(src, dst):
    mfa(src / "clip-0.TextGrid")
    write(dst, [german(0)])
    before = computed(dst, Alignment(textgrids=src)).metadata["phone_vocabulary"]
    assert jd.compute(dst, Alignment(textgrids=src), workers=0).computed == 0
    mfa(src / "clip-0.TextGrid", sounds=[(0, 1, "a")])
    with pytest.raises(jd.CorpusError, match="--overwrite"):
        computed(dst, Alignment(textgrids=src))
    after = computed(dst, Alignment(textgrids=src), overwrite=True).metadata["phone_vocabulary"]
    assert after == before | {"a": len(before)}
    assert [after[phone] for phone in PHONES] == list(range(len(PHONES)))


def test_a_moved_folder_is_the_same_folder(src, dst):
    mfa(src / "clip-0.TextGrid")
    mfa(src / "clip-1.TextGrid")
    write(dst, [german(0)])
    computed(dst, Alignment(textgrids=src))
    write(dst, [german(1)], append=True)
    moved = src.rename(src.with_name("moved"))
    assert jd.compute(dst, Alignment(textgrids=moved), workers=0).computed == 1


def test_corpora_aligned_from_two_copies_of_a_folder_can_be_joined(src, dst, tmp_path):
    mfa(src / "clip-0.TextGrid")
    mfa(src / "clip-1.TextGrid")
    other, copy = tmp_path / "other", shutil.copytree(src, tmp_path / "copy")
    for number, (folder, textgrids) in enumerate([(dst, src), (other, copy)]):
        write(folder, [german(number)])
        computed(folder, Alignment(textgrids=textgrids))
    jd.converters.convert(other, dst, append=True, workers=0)
    assert jd.Corpus(dst).computed["durations"].made.tolist() == [True, True]

    changed = shutil.copytree(src, tmp_path / "changed")
    mfa(changed / "clip-1.TextGrid", sounds=SOUNDS[1:])
    with pytest.raises(jd.CorpusError, match=r"changed', with other content\).*--overwrite"):
        computed(dst, Alignment(textgrids=changed))


def test_work_that_was_interrupted_is_kept_after_a_move(src, dst, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    mfa(src / "clip-0.TextGrid")
    write(dst, [german(0)])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("jaxtts_data.commands.compute.Revision.commit", interrupt)
        computed(dst, Alignment(textgrids=src))
    moved = src.rename(src.with_name("moved"))
    assert jd.compute(dst, Alignment(textgrids=moved), workers=0).reused == 1


def test_a_folder_without_textgrids_is_refused(corpus, src):
    with pytest.raises(jd.InputError, match=r"not a folder with \.TextGrid files"):
        Alignment(textgrids=src).extraction(corpus)


def test_a_record_without_text_makes_no_other_stale(src, dst):
    for number in range(2):
        mfa(src / f"clip-{number}.TextGrid")
    write(dst, [german(0), german(1)])
    computed(dst, Alignment(textgrids=src))
    jd.edit(dst, {"id": ["clip-1"], "text": [""]})
    computed(dst, Alignment(textgrids=src))
    jd.edit(dst, split="train", overwrite=True)
    assert jd.Corpus(dst).computed["durations"].made.all()
