"""Run a trained model over the rows of manifests."""
