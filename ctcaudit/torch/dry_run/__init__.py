"""Run the user's own step on their own batches, and leave no trace of it.

`auditing` goes through the epochs, and `dry_step` runs one step and captures its loss calls.
`shape_only` skips the model's arithmetic, and `preserving` restores the model and the generators.
"""
