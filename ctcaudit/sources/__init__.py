"""Manifests, saved arrays and models, each as a stream of blocks."""
