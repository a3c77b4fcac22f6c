"""Trains a small voice on any mesh of devices, resumes where it stopped, and says a sentence.

    pip install ".[examples]"
    python colab/train_flax.py lj --checkpoints run --say "Any new sentence." --wav said.wav

The model is in voice.py and the loop in loop.py, which must lie beside this file. On a pod, run it
on every host with --distributed.
"""

import dataclasses
import sys
from pathlib import Path

import jax
import loop
import numpy as np
import optax
import soundfile
from flax import nnx
from jax.sharding import Mesh
from voice import MEL, Voice, errors, loss_of, without_stress

import jaxtts_data as jd

RECIPE = jd.recipes.FastSpeech(mel=MEL, max_seconds=20)
STEPS, BATCH_SIZE, MAX_SHAPES = 400, 8, 2
# The rate does not depend on --steps, so a finished run can go on as if it had not stopped.
RATE = optax.warmup_exponential_decay_schedule(0, 6e-3, 20, 400, 0.1, end_value=3e-4)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1), optax.adamw(RATE, weight_decay=0.1))
# What to say for English's rarest sounds, which a few minutes of speech may lack.
STAND_INS = {"ZH": ["SH"], "OY": ["AO1", "IY0"], "UH": ["UW1"], "AW": ["AA1", "W"], "sp": ["sil"]}


def with_features(path: Path | str, workers: int = 0) -> jd.Corpus:
    """The corpus, once it has phones, durations and pitch. Those that it has stay as they are."""
    corpus = jd.Corpus(path)
    if "phone_id" in corpus.arrays and "durations" not in corpus.arrays:
        raise jd.InputError(
            "The corpus has phones without durations. To replace them, on a copy if another model "
            f"needs them, run: jaxtts-data compute {path} --for fastspeech --overwrite"
        )
    if "durations" not in corpus.arrays and not any(corpus.column("text").to_pylist()):
        raise jd.InputError(f"No record has text. Run: jaxtts-data compute {path} transcript")
    for name, kind in (("durations", jd.extractors.Alignment), ("pitch", jd.extractors.Pitch)):
        how = corpus.computed.get(name)
        if name not in corpus.arrays:
            options = how.options if how else {"frame_rate": MEL.frame_rate}
        elif how and how.extractor == kind.__name__.lower() and not (how.made | how.failed).all():
            options = how.options  # Records were added or edited since.
        else:
            continue
        if jax.process_count() > 1:
            raise jd.InputError(
                f"Some records lack {name}. Before you start the pod, run once: "
                f"jaxtts-data compute {path} --for fastspeech"
            )
        print(done := jd.compute(path, kind(**options), workers=workers, progress=True), flush=True)
        if not done.complete:
            raise jd.InputError(f"No record got {name}. The reasons are above.")
        corpus = done.corpus
    return corpus


def usable(corpus: jd.Corpus) -> tuple[jd.Corpus, jd.Corpus]:
    """Of the records that the recipe takes, those to train on, and those to evaluate on."""
    report = jd.Batches(corpus, RECIPE, batch_size=1).report()
    left_out = [id for reason in report.excluded for id in report.ids(reason)]
    return loop.split(corpus.select(~np.isin(corpus.column("id").to_pylist(), left_out)))


def make_model(corpus: jd.Corpus, width: int) -> Voice:
    if "phone_vocabulary" not in corpus.metadata:
        raise jd.InputError("The corpus does not name its phones in metadata['phone_vocabulary'].")
    sample = corpus.split(64)[1] if len(corpus) > 64 else corpus
    mean, deviation = MEL.statistics(sample, per_band=True)
    vocabulary = corpus.metadata["phone_vocabulary"]
    return nnx.jit(lambda: Voice(vocabulary, mean, deviation, width, nnx.Rngs(0)))()


def make_steps(mesh: Mesh, model: Voice) -> loop.Steps:
    return loop.steps_for(mesh, model, errors, loss_of, OPTIMIZER)


def train(
    corpus: jd.Corpus,
    checkpoints: Path | str,
    *,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    max_shapes: int = MAX_SHAPES,
    width: int = 96,
    save_every: int = 100,
    workers: int = 0,
    mesh: Mesh | None = None,
    on_step: loop.OnStep = lambda step, batch, loss: None,
) -> tuple[Voice, dict[str, float]]:
    """Trains up to `steps`, from the last checkpoint if there is one, and evaluates the model."""
    mesh, (training, validation) = mesh or loop.all_devices(), usable(corpus)
    model, evaluation = make_model(training, width), dataclasses.replace(RECIPE, train=False)
    params, total = loop.fit(
        make_steps(mesh, model),
        jd.Batches(training, RECIPE, batch_size=batch_size, max_shapes=max_shapes, seed=0),
        jd.Batches(validation, evaluation, batch_size=batch_size, max_shapes=1, epochs=1),
        checkpoints,
        mesh=mesh,
        steps=steps,
        save_every=save_every,
        workers=workers,
        on_step=on_step,
    )
    nnx.update(model, jax.device_put(params))
    return model, {"loss": float(loss_of(total)), "records": total["records"]}


def phone_ids(corpus: jd.Corpus, text: str, lexicon: str | None = None) -> list[int]:
    """New text as ids, of sounds that the model was trained on."""
    phonemizer = jd.extractors.Phonemizer(corpus, lexicon=lexicon)
    vocabulary, phones = phonemizer.vocabulary, phonemizer.phones(text)
    ids_alone = jd.recipes.TextToSpeech(arrays={"phone_id": 0}, return_audio=False)
    trained = set()
    for batch in jd.Batches(usable(corpus)[0], ids_alone, batch_size=64, epochs=1):
        ids = batch["phone_id"]
        trained.update(ids[jd.recipes.length_mask(batch["phone_id_lengths"], ids.shape[1])])
    heard = {without_stress(name) for name, number in vocabulary.items() if number in trained}

    said: dict[str, list[str]] = {}
    for phone in dict.fromkeys(phones):
        sound = without_stress(phone)
        said[phone] = [phone] if sound in heard else STAND_INS.get(sound, [phone])
        if not all(without_stress(each) in heard and each in vocabulary for each in said[phone]):
            raise jd.InputError(
                f"The text needs the sound {sound}, which no training clip has. Reword it, or add "
                f"clips with that sound. Its phones are: {' '.join(phones)}"
            )
        if sound not in heard:
            other = " ".join(said[phone])
            print(f"No training clip has the sound {sound}, so {other} stands in.", file=sys.stderr)
    pause = [name for name in ("sp", "sil") if name in heard][:1]
    spoken = [each for phone in phones for each in said[phone]]
    return [vocabulary[name] for name in [*pause, *spoken, *pause]]


def say(model: Voice, ids: list[int]) -> np.ndarray:
    """Audio at `MEL.sample_rate`."""
    # A predicted mel has jumps that no sound has. It is heard better smoothed, and fitted loosely.
    mel = np.pad(model.speak(ids)[0], ((0, 0), (1, 1)), mode="edge")
    audio = MEL.invert((mel[:, :-2] + 2 * mel[:, 1:-1] + mel[:, 2:]) / 4, iterations=4)
    return audio / max(1, np.abs(audio).max())


def main() -> None:
    parser = loop.command_line(__doc__, steps=STEPS, batch_size=BATCH_SIZE)
    parser.add_argument("--max-shapes", type=int, default=MAX_SHAPES)
    parser.add_argument("--lexicon", help="for --say, the dictionary that made the TextGrids")
    with loop.options_of(parser) as options:
        text, wav, lexicon = (options.pop(name) for name in ("say", "wav", "lexicon"))
        if text is None and lexicon:
            parser.error("--lexicon needs --say, with the text to speak")
        corpus = with_features(options.pop("corpus"), options["workers"])
        if excluded := jd.Batches(corpus, RECIPE, batch_size=1).report().excluded:
            counts = ", ".join(f"{count} {reason}" for reason, count in excluded.items())
            print(f"Left out: {counts}. Training goes on with the other records.")
        if len(corpus.speakers) > 1:
            print(f"The model has one voice, so it blends these {len(corpus.speakers)} speakers.")
        # Text that cannot be said is refused before the training, and not after it.
        ids = None if text is None else phone_ids(corpus, text, lexicon)
        model, result = train(corpus, **options, on_step=loop.log_every(50))
    print(f"evaluation on {result['records']} records: loss {result['loss']:.3f}")
    if ids and jax.process_index() == 0:
        soundfile.write(wav, say(model, ids), MEL.sample_rate, format="WAV")
        print(f"Said it in {wav}.")


if __name__ == "__main__":
    main()
