"""Read a saved batch from its score, label and length files."""
