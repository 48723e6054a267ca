"""A model that is run over a manifest."""
