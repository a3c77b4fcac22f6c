"""The largest inputs that are converted. They keep each process under 1 GB, whatever the input."""

LINE_CHARACTERS = 16_000_000
"""One line of a manifest, one element of a JSON array, or one transcript file."""

RECORD_HOURS = 12
"""One record's audio."""

CLIP_SAMPLES = 30_000_000
"""Audio that is held in memory, and stored as one entry: a little over 10 minutes at 48 kHz.
More than this goes through a scratch file, and is stored in parts."""

RECORDING_HOURS = 100
"""A recording that is cut into segments or pieces."""

ARRAY_BYTES = 128 << 20
"""One record's arrays together, and an audio file that is embedded in a compressed archive."""

SAMPLE_RATES = range(1_000, 768_001)
