"""The one way in for text, tables, JSON and paths. Messy input is handled here."""
