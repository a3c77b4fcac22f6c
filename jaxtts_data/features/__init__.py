"""Mel spectrograms for NumPy and JAX, and Coqui's audio options."""

from jaxtts_data.features.coqui import CoquiAudio
from jaxtts_data.features.mel import Mel

__all__ = ["CoquiAudio", "Mel"]
