"""Identify the dataset items behind the rows of a loss call, by their labels and never by order.

`items` summarises each batch as it is loaded, `tracker` keeps the recent batches and decides what
counts as evidence, and `matching` pairs one batch's labels with the rows. `retries` notices
a dataset that delivers another item than the one asked for.
"""
