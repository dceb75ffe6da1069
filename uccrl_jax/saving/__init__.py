"""States and policies in files that hold no code."""
