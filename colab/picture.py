"""Draws what a trained voice makes of a sentence, for the README. It needs matplotlib.

python colab/picture.py lj run "A new sentence." docs/voice.jpg
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import train_flax

import jaxtts_data as jd


def main(folder: str, checkpoints: str, text: str, file: str) -> None:
    corpus = jd.Corpus(folder)
    model, _ = train_flax.train(corpus, checkpoints)
    ids = train_flax.phone_ids(corpus, text)
    mel, durations = model.speak(ids)
    names = {number: name for name, number in corpus.metadata["phone_vocabulary"].items()}
    ends = np.cumsum(durations)

    figure, axes = plt.subplots(figsize=(9, 2.4), layout="constrained")
    axes.imshow(mel, cmap="magma", origin="lower", aspect="auto", extent=(0, ends[-1], 0, len(mel)))
    axes.set_xticks(ends - durations / 2, [names[n].rstrip("012") for n in ids], fontsize=7)
    axes.set_xticks(ends, minor=True)
    axes.tick_params(which="major", length=0, pad=4)
    axes.set(xlim=(ends[0] - 3, ends[-2] + 3), yticks=[], ylabel="mel bands", title=f"“{text}”")
    figure.savefig(file, dpi=100, pil_kwargs={"quality": 90})


if __name__ == "__main__":
    main(*sys.argv[1:])
