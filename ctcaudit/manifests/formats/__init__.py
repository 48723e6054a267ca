"""One module for each manifest format, or family of them.

A format has two functions. `is_NAME(probe)` says whether an input looks like it, and
`open_NAME(probe, format)` returns the `Manifest`. `registry.py` lists them.
"""
