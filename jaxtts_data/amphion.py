"""Amphion's phones, as NaturalSpeech2 corpora number them."""

from jaxtts_data.base.amphion import PHONES

__all__ = ["PHONES"]
