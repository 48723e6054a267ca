"""Measure audio and images, from their headers or by decoding them."""
