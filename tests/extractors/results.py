"""Runs an extractor on a small corpus, and reads what it wrote."""

import jaxtts_data as jd


def computed(folder, extractor, **options):
    jd.compute(folder, extractor, **{"workers": 0, **options})
    return jd.Corpus(folder)


def failures(folder, extractor):
    """Each failed record's id, with its reason and message."""
    return {
        failure["id"]: f"{failure['reason']}: {failure['message']}"
        for failure in jd.compute(folder, extractor, workers=0).failures
    }


def phones(corpus, position=0):
    names = {number: name for name, number in corpus.metadata["phone_vocabulary"].items()}
    return " ".join(names[number] for number in corpus[position]["phone_id"].tolist())
