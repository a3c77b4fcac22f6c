"""Libraries that we call on a user's behalf report nothing about that user."""

import importlib
from typing import Any


def silence_the_hub() -> None:
    """Otherwise huggingface_hub tells the Hub, with each request, which programs are running it."""
    constants: Any = importlib.import_module("huggingface_hub.constants")
    constants.HF_HUB_DISABLE_TELEMETRY = True
