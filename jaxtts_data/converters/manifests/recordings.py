"""Recordings as Kaldi and Lhotse name them: paths from some working folder, or shell commands."""

import functools
from dataclasses import dataclass
from pathlib import Path

from jaxtts_data.base.errors import InputError
from jaxtts_data.converters.manifests.paths import Locator
from jaxtts_data.converters.options import option
from jaxtts_data.converters.source import Source
from jaxtts_data.converters.utterance import Command, RejectedError
from jaxtts_data.storage.remote_path import RemotePath


@dataclass(frozen=True)
class CommandOptions:
    allow_commands: bool = option(
        False, "Run the shell commands that the manifest gives as audio. Read them first."
    )


class Recordings:
    """Gives the audio for a path (`file`) or for a shell command (`command`).

    Kaldi and Lhotse write paths relative to wherever they were run. So a relative path is tried
    from the current folder, then from the manifest's folder, and then from the four above that.
    """

    def __init__(self, source: Source, options: CommandOptions, folder: Path) -> None:
        self._allowed = options.allow_commands
        self._working_folder = source.intake.audio_root or Path.cwd()
        self._is_remote = isinstance(source.intake.audio_root or source.path, RemotePath)
        locator = Locator(source, [Path.cwd(), folder, *folder.parents[:4]])
        self.file = functools.lru_cache(256)(locator.audio)

    def command(self, line: str) -> Command:
        if not self._allowed:
            raise RejectedError(
                "command_not_allowed",
                f"Its audio is a shell command: {line[:200]!r}. To run it, pass --allow-commands.",
            )
        if self._is_remote:
            raise InputError(
                f"The audio is given by shell commands, such as {line[:200]!r}, which cannot run "
                "in an object store. Copy the files that they read to a disk, and pass that folder "
                "as --audio-root."
            )
        if "\0" in line:
            raise RejectedError("command_failed", "Its command holds a zero byte.")
        return Command(line, self._working_folder)
