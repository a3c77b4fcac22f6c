"""`Corpus`, which users hold, and the `View` of stored records behind it."""
