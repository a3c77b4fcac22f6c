import numpy as np
import pytest

import jaxtts_data as jd
from jaxtts_data.converters import Utterance
from jaxtts_data.extractors import Alignment, Caption, Codes, Phones, Pitch, Tags
from jaxtts_data.extractors.presets import for_recipe

from ..support import clip, command, python, write


def test_the_presets_are_the_originals_settings():
    assert for_recipe("NaturalSpeech2") == [
        Codes(model="facebook/encodec_24khz", codebooks=16),
        Alignment(frame_rate=75),
        Pitch(frame_rate=75, fmin=50, fmax=1100, interpolate=True),
    ]
    assert for_recipe("capspeech") == [
        Phones(word_separator="<BLK>"),
        Caption(model="google/flan-t5-large", field="caption"),
        Tags(),
    ]
    others = for_recipe("capspeech", caption_model="t5", tag_model="clap")
    assert others[1:] == [Caption(model="t5"), Tags(model="clap")]


@pytest.mark.parametrize(
    ("name", "models", "message"),
    [
        ("xtts", {}, "need only audio and text"),
        ("capspeech", {"codec_model": "x"}, "does not use --codec-model"),
        ("naturalspeech2", {"tag_model": "x"}, "does not use --tag-model"),
        ("naturalspeech2", {"codec_model": ""}, "a name on the Hugging Face Hub or a folder"),
    ],
)
def test_mistakes_are_named(name, models, message):
    with pytest.raises(jd.OptionError, match=message):
        for_recipe(name, **models)


def test_importing_them_loads_no_model_library():
    heavy = "{'torch', 'transformers', 'huggingface_hub', 'pyloudnorm'} & set(sys.modules)"
    modules = "presets, quality, transcript"
    result = python(
        "-c", f"import sys; from jaxtts_data.extractors import {modules}; print({heavy})"
    )
    assert result.stdout.strip() == "set()", result.stderr


def test_a_corpus_without_captions_is_shown_the_edit_command(dst):
    write(dst, [clip(0)])
    result = command("compute", dst, "caption")
    assert result.returncode
    assert "jaxtts-data edit" in result.stderr


def test_capspeech_names_the_command_that_makes_what_it_lacks(tmp_path):
    arrays = {"phone_id": np.arange(3), "t5": np.ones((2, 4), np.float32)}
    for own, advice in (({}, "--for capspeech"), (arrays, "compute CORPUS tags")):
        corpus = write(tmp_path / str(len(own)), [clip(0, arrays=own)])
        with pytest.raises(jd.OptionError, match=advice):
            jd.Batches(corpus, jd.recipes.CapSpeech(), batch_size=1)


@pytest.mark.parametrize(("metadata", "eligible"), [({}, 1), ({"default_tag": "none"}, 2)])
def test_a_missing_tag_is_none_only_where_tags_were_computed(metadata, eligible, dst):
    arrays = {"phone_id": np.arange(3), "t5": np.ones((2, 4), np.float32)}
    records = [clip(0, arrays=arrays, fields={"tag": "none"}), clip(1, arrays=arrays)]
    corpus = write(dst, records, shared={"clap/none": np.ones(2, "f4")}, metadata=metadata)
    assert jd.Batches(corpus, jd.recipes.CapSpeech(), batch_size=1).report().eligible == eligible


def test_a_missing_language_is_found_before_any_codes_are_computed(tmp_path):
    write(tmp_path, [Utterance("a", text="Hi", audio=[0.0] * 800, sample_rate=8000)])
    result = command("compute", tmp_path, "--for", "naturalspeech2")
    assert result.returncode
    assert "--language" in result.stderr
