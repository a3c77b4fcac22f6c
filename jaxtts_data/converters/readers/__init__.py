"""The formats. To add one, write a `source.Reader` and put it in `READERS`.

    @dataclass(frozen=True)
    class Options:
        mic: Literal["mic1", "mic2"] = option("mic1", "Which microphone to take.")

    def find(source: Source, options: Options) -> Match | None: ...
    def read(source: Source, options: Options, inputs: Sequence[Path]) -> Iterable[Item]: ...

    MINE = Reader("One line that tells users what it reads.", find, read, Options)

`Options` may be left out, and `options` is then None. Each field becomes a keyword of `convert` and
a flag of the command (see `options.option`). Readers may share a name if they agree on its type.

`find` says whether the source is in this format, from a quick look at its content, and how surely
(see `source.Match` and `Source.manifests`). Every reader's `find` sees every source, so it must not
raise on what is not its own. A format that its content does not give away answers only if the user
chose it with `--format`, which `source.named` tells. `read` gets `Match.inputs` as `inputs`.

`read` yields an `Utterance` or a `Rejection` for each line or entry, in order, holding little in
memory. It opens no audio: the pipeline checks that files exist and ids are unique, decodes, and
writes. It raises `InputError` only if the whole source is unreadable. It has these to work with:

- In `manifests`, `text.lines`, `Table` and `json_entries` read every text file, so that encodings,
  separators and quotes are handled once. `paths.Locator` finds files and makes ids.
  `cells.transcribed` rejects text that is blank, damaged or timed. `EntryReader` does all of
  that for entries with named cells.
- A path may be in an object store. Use its methods, and give a library `path.open("rb")`: `os` and
  `open` cannot reach it.
- `Utterance.arrays` may name `.npy` files, and `Utterance.prepare` may load, check and align
  anything else. Both happen in a worker. `prepare` is a module's function or a `functools.partial`
  of one, and raises `RejectedError(reason, message)`. List what it opens in `Utterance.files`.
- `source.extras.metadata` and `source.extras.shared` take what belongs to the whole corpus.
- `source.notes[name] += 1` and `Utterance.notes`, which `prepare` may extend, are counted in the
  summary. Use them for whatever is repaired or passed over without being rejected.
"""

from jaxtts_data.converters.readers import (
    amphion,
    audio,
    capspeech,
    cues,
    dlas,
    exported,
    kaldi,
    lhotse,
    nemo,
    parquet,
    speaker_folders,
    tables,
    text_only,
    webdataset,
)

READERS = {
    "ljspeech": tables.LJSPEECH,
    "filelist": tables.FILELIST,
    "coqui": tables.COQUI,
    "libritts": speaker_folders.LIBRITTS,
    "librispeech": speaker_folders.LIBRISPEECH,
    "vctk": speaker_folders.VCTK,
    "mls": speaker_folders.MLS,
    "commonvoice": tables.COMMONVOICE,
    "nemo": nemo.NEMO,
    "lhotse": lhotse.LHOTSE,
    "kaldi": kaldi.KALDI,
    "parquet": parquet.PARQUET,
    "audiofolder": tables.AUDIOFOLDER,
    "webdataset": webdataset.WEBDATASET,
    "emilia": tables.EMILIA,
    "table": tables.TABLE,
    "exported": exported.EXPORTED,
    "amphion": amphion.AMPHION,
    "capspeech": capspeech.CAPSPEECH,
    "dlas": dlas.DLAS,
    "text": text_only.TEXT,
    "cues": cues.CUES,
    "audio": audio.AUDIO,
}
FORMATS = tuple(READERS)
