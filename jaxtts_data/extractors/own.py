"""What a user's own extractor is written with."""

from jaxtts_data.computing.extraction import Extraction, Extractor, Failure

__all__ = ["Extraction", "Extractor", "Failure"]
