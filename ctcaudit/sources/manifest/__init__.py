"""The rows of manifests, measured into blocks."""
