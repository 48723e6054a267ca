"""One module per command. Its `run` takes the options, and returns a report or a document."""
