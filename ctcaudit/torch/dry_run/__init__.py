"""Runs the user's own step on their own batches, and leaves no trace of it.

`auditing` goes through the epochs, and `rehearsal` runs one step and catches its losses. `hollow`
skips the model's arithmetic, `calls` stands in for whole functions of torch, and `preserving` puts
everything back.
"""
