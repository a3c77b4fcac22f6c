"""Reading lists of clips: bytes to lines, lines to entries, and entries to utterances.

A format is read as it is specified. Each rule of ours is one sentence of docs/sources.md, and where
no rule applies, an error names the flag that settles it, with its value for the file.
"""
