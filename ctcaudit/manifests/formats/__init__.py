"""One module for each manifest format, or family of them.

`registry.py` lists each format with a test that recognises it from a `Probe`, and with its function
`open_NAME(probe)`, which returns the `Manifest`.
"""
