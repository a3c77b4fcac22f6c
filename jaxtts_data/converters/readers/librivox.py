"""What LibriSpeech and LibriTTS share: folders of `<subset>/<speaker>/<chapter>/`."""

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jaxtts_data.converters.manifests import trees
from jaxtts_data.converters.manifests.paths import Locator, walk
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Item, Utterance


def read_chapters(
    source: Source, transcripts: Callable[[list[Path], Source], Iterable[Item]], speakers: str
) -> Iterator[Item]:
    """Adds the audio, the split and the gender to what `transcripts` finds in a chapter's files.

    `speakers` is the name of the file that gives the genders.
    """
    locator = Locator(source)
    genders = functools.cache(lambda subset: trees.genders(source, subset, speakers))
    for chapter, files in walk(source.path):
        for item in transcripts(files, source):
            if isinstance(item, Utterance):
                fields = {**genders(chapter.parent.parent).get(item.speaker, {}), **item.fields}
                placed = item.replace(split=trees.librivox_subset(chapter), fields=fields)
                yield trees.located(locator, item.id, chapter, placed)
            else:
                yield item
        locator.count_unused(chapter)
