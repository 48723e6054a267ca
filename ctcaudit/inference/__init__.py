"""Run a trained model, measure how well labels fit its output, and align them to it."""
