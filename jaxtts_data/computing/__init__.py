"""Features that are computed from a corpus and added to it: `extraction` has the contract."""
