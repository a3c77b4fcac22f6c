"""A conversion's options, whatever its source: what is stored, and how the work is run."""

import math
from dataclasses import dataclass

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.languages import language_code
from jaxtts_data.converters import limits
from jaxtts_data.converters.audio import loudness
from jaxtts_data.converters.utterance import Rejection
from jaxtts_data.corpus.record import CODECS, Codec


@dataclass(frozen=True)
class Settings:
    """What is stored. See `write`."""

    sample_rate: int | None = None
    codec: Codec = "pcm16"
    piece_seconds: float | None = None
    language: str | None = None
    speaker: str | None = None
    split: str | None = None
    loudness: float | None = None

    def __post_init__(self) -> None:
        rates = limits.SAMPLE_RATES
        if self.sample_rate is not None:
            if self.sample_rate not in rates:
                raise OptionError(
                    f"--sample-rate must be a whole number of Hz from {rates[0]:,} to "
                    f"{rates[-1]:,}, such as 24000, not {self.sample_rate!r}."
                )
            object.__setattr__(self, "sample_rate", int(self.sample_rate))
        if self.codec not in CODECS:
            raise OptionError(f"--codec must be one of {', '.join(CODECS)}, not {self.codec!r}.")
        seconds = self.piece_seconds
        if seconds is not None and not (
            isinstance(seconds, int | float) and 0.01 <= seconds < math.inf
        ):
            raise OptionError(f"--piece-seconds must be at least 0.01, not {seconds!r}.")
        if self.loudness is not None:
            if not (isinstance(self.loudness, int | float) and -60 <= self.loudness < 0):
                raise OptionError(
                    "--loudness must be a negative number of LUFS, down to -60, such as -23, "
                    f"not {self.loudness!r}."
                )
            object.__setattr__(self, "loudness", float(self.loudness))
            loudness.library()
        for name in ("language", "speaker", "split"):
            if not isinstance(getattr(self, name), str | None):
                raise OptionError(f"--{name} must be text, not {getattr(self, name)!r}.")
        if self.language:
            object.__setattr__(self, "language", language_code(self.language))


@dataclass(frozen=True)
class Run:
    """How to run. None of this changes a byte of the records. See `write`."""

    workers: int | None = None
    strict: bool = False
    overwrite: bool = False
    append: bool = False
    progress: bool = False
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, int) and self.workers >= 0):
            raise OptionError(f"--workers must be 0 or more, not {self.workers!r}.")
        if self.overwrite and self.append:
            raise OptionError("--overwrite and --append contradict each other. Pass one of them.")
        if self.scheduler is not None:
            if not (isinstance(self.scheduler, str) and self.scheduler):
                raise OptionError(
                    f"--scheduler must be an address such as tcp://HOST:8786, not "
                    f"{self.scheduler!r}. A Dask cluster has it as `scheduler_address`."
                )
            if self.workers is not None:
                raise OptionError("--workers is for this machine. Leave it out with --scheduler.")

    def check_allows(self, rejection: Rejection) -> None:
        if self.strict:
            raise InputError(
                f"{rejection} ({rejection.reason})\n"
                "Put that right, or leave out --strict to convert the other rows."
            )
