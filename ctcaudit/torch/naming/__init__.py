"""Tells which samples of the user's dataset a call of the loss is about.

`loaders` hears of each batch that a DataLoader yields, with the `items` that went into it.
`waiting` chooses among those batches, and `matching` pairs their items with the rows of the loss.
"""
