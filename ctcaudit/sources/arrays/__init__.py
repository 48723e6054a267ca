"""Score, label and length files."""
