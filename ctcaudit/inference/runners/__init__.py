"""Runs a trained model on the inputs of a dataset."""
