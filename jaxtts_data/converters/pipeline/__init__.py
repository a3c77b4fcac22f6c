"""From utterances to a corpus: admit, cut into tasks, run them in workers, commit."""
