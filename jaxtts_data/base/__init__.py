"""Errors, option checks, digests, PCM and wording: what every other package uses."""
