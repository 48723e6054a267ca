"""Run the user's own step on their own batches, and leave no trace of it.

`auditing` is the entry point, `epochs` goes through the batches, and `dry_step` runs one step and
captures its loss calls. `shape_only` skips the model's arithmetic, `skipped_ops` makes up for it
where a result is kept, and `preserving` restores the model and the random generators.
"""
