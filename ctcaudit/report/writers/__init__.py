"""One writer per format. Each turns a finished report into bytes, and judges nothing."""
