"""The output formats. Each writer turns a finished report into bytes, and decides nothing."""
