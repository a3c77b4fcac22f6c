"""Audio is stored right and at its true length, or is rejected with a true reason."""

import io
import struct
import sys

import av
import numpy as np
import pytest
import soundfile
import soxr

import jaxtts_data as jd
from jaxtts_data.converters import Utterance

from .. import support
from .corpora import RATE, column, encoded, noise, pcm, put, write

TONE = (0.5 * np.sin(np.arange(3 * RATE) * 0.1)).astype(np.float32)
SAMPLES = noise(0, 4000)
LOSSY = {"mp3": ("MP3", None), "vorbis": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS")}


@pytest.fixture
def stored(tmp_path):
    """Converts one file's bytes. Returns its samples, or the reason for its rejection."""
    count = iter(range(1000))

    def convert(data, **options):
        path = put(tmp_path / "clip.raw", data)  # The name must not matter.
        rows = [Utterance("clip", audio=path, **options), Utterance("other", text="x")]
        corpus, summary = write(rows, tmp_path / str(next(count)), codec="float32")
        return next(iter(summary.rejected)) if summary.rejected else corpus[0]["audio"]

    return convert


def by_ffmpeg(container, codec, samples=TONE, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate = RATE
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def with_lengths(wav, riff, data):
    return wav[:4] + struct.pack("<I", riff) + wav[8:40] + struct.pack("<I", data) + wav[44:]


@pytest.mark.parametrize(
    "format", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST", "FLAC"]
)
def test_lossless_files_whole_and_truncated(format, stored):
    data = encoded(SAMPLES, format)
    np.testing.assert_array_equal(stored(data) * 32768, SAMPLES)
    assert stored(data[:-1000]) in ("truncated_audio", "corrupt_audio")


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_bit_depths_and_channels(subtype, stored):
    stereo = np.stack([TONE, TONE / 2], axis=1)
    np.testing.assert_allclose(stored(encoded(stereo, subtype=subtype)), TONE * 0.75, atol=0.02)


def test_big_endian(stored):
    data = encoded(SAMPLES, subtype="PCM_24", endian="BIG")
    np.testing.assert_array_equal(stored(data) * 32768, SAMPLES)
    assert stored(data[:-30]) == "truncated_audio"


@pytest.mark.parametrize("width", [5, 8])
def test_integers_wider_than_32_bits(width, stored):
    data = b"".join(bytes(width - 2) + struct.pack("<h", sample) for sample in SAMPLES)
    form = struct.pack("<IHHIIHH", 16, 1, 1, RATE, RATE * width, width, 8 * width)
    body = b"WAVEfmt " + form + b"data" + struct.pack("<I", len(data)) + data
    wav = b"RIFF" + struct.pack("<I", len(body)) + body
    np.testing.assert_array_equal(stored(wav) * 32768, SAMPLES)


@pytest.mark.parametrize(
    ("riff", "data"),
    [
        (36, 0),
        (0, 0),
        (2**32 - 1, 2**32 - 1),
        (0x7FFFF024, 0x7FFFF000),
        (1036, 1000),
        (8036, 99999),
    ],
)
def test_a_wav_header_with_a_wrong_length(riff, data, stored):
    audio = stored(with_lengths(encoded(SAMPLES), riff, data))
    np.testing.assert_array_equal(audio * 32768, SAMPLES)


def test_a_plain_wav_gives_what_the_decoder_gives_however_it_is_damaged(tmp_path):
    wav = encoded(noise(0))
    files = [wav, wav[:-1], wav[:-2], wav[:44], wav + b"\1\1"]
    files += [wav[:44] + start + wav[48:] for start in (b"wvpk", b"OggS")]
    files += [wav[:n] + bytes([wav[n] ^ bit]) + wav[n + 1 :] for n in range(44) for bit in (2, 64)]

    def outcome(name, start):
        rows = (Utterance(n, audio=file, start=start) for n, file in enumerate(files))
        corpus, summary = write(rows, tmp_path / name)
        clips = [(r["id"], r["sample_rate"], r["audio"].tobytes()) for r in corpus]
        return clips, list(corpus.rejected()), summary.notes

    assert outcome("plain", 0) == outcome("decoded", 1e-9)  # A segment goes to the decoder.


def test_tags_after_the_samples_are_not_samples(stored):
    wav = encoded(SAMPLES)
    assert len(stored(wav + b"LIST\x08\0\0\0INFOabcd")) == len(SAMPLES)
    assert stored(wav + wav) == "corrupt_audio"


def test_a_flac_of_unknown_length(stored):
    data = bytearray(encoded(SAMPLES, "FLAC"))
    data[22:26] = bytes(4)
    np.testing.assert_array_equal(stored(bytes(data)) * 32768, SAMPLES)


@pytest.mark.parametrize("kind", LOSSY)
def test_lossy_files_whole_in_segments_and_truncated(kind, stored):
    data = encoded(TONE, *LOSSY[kind])
    whole = stored(data)
    np.testing.assert_allclose(whole[500:-500], TONE[500:-500], atol=0.08)
    np.testing.assert_array_equal(stored(data, start=1.0, end=2.5), whole[16_000:40_000])
    assert stored(data[:-300]) == "truncated_audio"


def test_an_mp3_without_a_length_header_is_not_stored_short(stored):
    # Loud and then silent, so that the first frame's bit rate promises far too little.
    signal = np.concatenate([noise(0, RATE) / 32768, np.zeros(5 * RATE)])
    data = encoded(signal, "MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    bare = data[data.index(data[:2], 100) :]
    assert soundfile.info(io.BytesIO(bare)).frames < 0.8 * len(signal)
    assert len(signal) <= len(stored(bare)) < len(signal) + 2400
    assert len(stored(b"ID3\4\0\0\0\0\0\5hello" + bare + b"TAG" + bytes(125))) == len(stored(bare))
    assert stored(bare[:-10]) == "truncated_audio"


def test_joined_files_are_not_stored_short(stored):
    assert len(stored(encoded(TONE, "MP3") * 2)) >= 2 * len(TONE)
    assert stored(encoded(TONE, "OGG") + encoded(TONE, "OGG")) == "corrupt_audio"


@pytest.mark.parametrize(
    ("container", "codec"), [("ipod", "aac"), ("adts", "aac"), ("matroska", "aac")]
)
def test_ffmpegs_formats(container, codec, stored):
    data = by_ffmpeg(container, codec)
    audio = stored(data)
    assert len(TONE) <= len(audio) <= len(TONE) + 2048
    assert audio.std() == pytest.approx(TONE.std(), rel=0.05)
    assert stored(data[: len(data) // 2]) in ("truncated_audio", "corrupt_audio")


def test_m4a_without_pyav_says_what_to_install(stored, monkeypatch):
    data = by_ffmpeg("ipod", "aac")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(jd.Error, match=r"pip install.*\[av\]"):
        stored(data)


def test_what_is_not_audio(stored):
    assert stored(b"version https://git-lfs.github.com/spec/v1\n") == "not_audio"
    assert stored(bytes(5000)) == "not_audio"
    assert stored(encoded(SAMPLES[:0])) == "empty_audio"
    assert stored(encoded(SAMPLES.astype(np.float32), subtype="FLOAT")) == "audio_out_of_range"
    assert stored(encoded(SAMPLES), channels=(1,)) == "missing_channel"


def test_channels_that_cancel_are_not_stored_as_silence(stored, dst):
    opposite = np.stack([TONE, -0.95 * TONE], axis=1)
    for format in ("WAV", "FLAC", "MP3"):
        assert stored(encoded(opposite, format)) == "channels_cancel"
    np.testing.assert_allclose(stored(encoded(opposite), channels=(0,)), TONE, atol=1e-4)
    rows = [
        Utterance("opposite", audio=opposite, sample_rate=RATE),
        Utterance("one side", audio=opposite * [1, 0], sample_rate=RATE),
        Utterance("hiss", audio=opposite * 1e-4, sample_rate=RATE),
    ]
    assert column(write(rows, dst)[0], "id") == ["one side", "hiss"]


def test_floats_beyond_one_are_clipped_and_counted(dst):
    corpus, summary = write([Utterance("a", audio=encoded(TONE * 3, subtype="FLOAT"))], dst)
    np.testing.assert_allclose(corpus[0]["audio"], (TONE * 3).clip(-1, 1), atol=1e-4)
    assert summary.notes == {"clipped": 1, "rounded_to_16_bits": 1}


def test_floats_that_clipping_would_ruin_are_rejected(tmp_path):
    rows = [Utterance(f"{gain}", audio=encoded(TONE * gain, subtype="FLOAT")) for gain in (1, 8)]
    assert write(rows, tmp_path / "a")[1].rejected == {"audio_out_of_range": 1}
    assert not write(rows, tmp_path / "b", codec="float32")[1].rejected


def test_mixed_rates_are_kept_or_resampled(tmp_path):
    rows = [Utterance(str(rate), audio=encoded(SAMPLES, rate=rate)) for rate in (8000, 44100)]
    assert column(write(rows, tmp_path / "own")[0], "sample_rate") == [8000, 44100]
    corpus, _ = write(rows, tmp_path / "one", sample_rate=24000, codec="flac")
    expected = soxr.resample(SAMPLES / 32768, 44100, 24000)
    np.testing.assert_allclose(corpus[1]["audio"], expected, atol=1e-4)


@pytest.mark.parametrize("format", ["WAV", "MP3"])
def test_long_recordings_are_cut_into_equal_pieces(format, tmp_path):
    data = encoded(np.tile(TONE, 25), format)
    rows = [Utterance("long", audio=data), Utterance("said", text="Not cut", audio=data)]
    corpus, summary = write(rows, tmp_path / "cut", piece_seconds=20)
    assert column(corpus, "id") == [*(f"long#000{n}" for n in range(4)), "said"]
    assert column(corpus, "duration") == [18.75] * 4 + [75]
    pieces = np.concatenate([pcm(corpus[n]) for n in range(4)])
    np.testing.assert_array_equal(pieces, pcm(corpus[4]))
    assert summary.notes == {"cut_into_pieces": 1, "not_cut_because_of_text_or_arrays": 1}
    with pytest.raises(jd.InputError, match="2 duplicate_id"):
        write(rows, tmp_path / "cut", piece_seconds=20, append=True)


def test_no_decoder_calls_back_into_python_where_ctrl_c_would_be_dropped(tmp_path):
    samples, called = noise(0, 9000), []
    headerless = bytearray(encoded(samples, "WAV"))
    headerless[40:44] = bytes(4)
    sources = [encoded(samples, "flac"), encoded(samples, "wav"), bytes(headerless)]
    utterances = [Utterance(str(n), audio=data) for n, data in enumerate(sources)]
    sys.setprofile(lambda frame, *_: called.append(frame.f_code.co_name))
    try:
        corpus = support.write(tmp_path / "c", utterances, codec="flac")
        stored = [record["audio"] * 32768 for record in corpus]
        jd.converters.export(corpus, tmp_path / "wav")
        jd.converters.export(corpus, tmp_path / "flac", audio_format="flac")
        jd.converters.preview(corpus)
        ours = len(called)
        encoded(samples, "wav")
    finally:
        sys.setprofile(None)
    callbacks = [n for n, name in enumerate(called) if name.startswith("vio_")]
    assert min(callbacks) >= ours
    np.testing.assert_array_equal(stored, [samples] * 3)


def test_float32_keeps_loud_and_fine_samples_and_16_bits_say_what_they_lose(tmp_path):
    samples = np.array([1.5, -2, 1e-7, 0.25], np.float32)
    loud = [Utterance("a", audio=encoded(samples, "wav", "FLOAT"))]
    assert not jd.converters.write(loud, tmp_path / "a", codec="float32", workers=0).notes
    np.testing.assert_array_equal(jd.Corpus(tmp_path / "a")[0]["audio"], samples)
    notes = jd.converters.write(loud, tmp_path / "b", workers=0).notes
    assert list(notes) == ["clipped", "rounded_to_16_bits"]


def test_advice_for_long_audio_fits_the_case(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtts_data.converters.limits.RECORD_HOURS", 0.25 / 3600)
    src = tmp_path / "src"
    src.mkdir()
    soundfile.write(src / "long.wav", noise(0, 48_000), 16_000)
    (src / "long.txt").write_text("A whole chapter.")
    with pytest.raises(jd.InputError, match=r"--format audio --transcripts ignore$"):
        jd.converters.convert(src, tmp_path / "a", piece_seconds=1, workers=0)
    options = {"format": "audio", "transcripts": "ignore", "workers": 0}
    with pytest.raises(jd.InputError, match="Pieces of 2 s are still too long"):
        jd.converters.convert(src, tmp_path / "a", piece_seconds=2, **options)
    assert jd.converters.convert(src, tmp_path / "a", piece_seconds=1, **options).records == 3


@pytest.mark.parametrize("appending", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_piece_never_gets_the_id_of_another_record(order, appending, tmp_path):
    first, second = [support.clip(0, 3, id="a", text=""), support.clip(1, 0.5, id="a#0001")][
        ::order
    ]
    if appending:
        support.write(tmp_path, [first], piece_seconds=1)
    utterances = [second, support.clip(2)] if appending else [first, second]
    corpus = support.write(tmp_path, utterances, piece_seconds=1, append=appending)
    assert corpus.column("id").to_pylist().count("a#0001") == 1
    assert [(entry["id"], entry["reason"]) for entry in corpus.rejected()] == [
        (second.id, "duplicate_id")
    ]
