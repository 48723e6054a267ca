"""One runner for each kind of trained model."""
