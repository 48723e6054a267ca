"""The calls of a training loop on their way to a report. Nothing here needs torch.

`diagnosis` runs the checks on a call, and turns what they find into `events`. A `record` merges
those by sample, a `journal` carries them from process to process, and `reporting` sums them up.
"""
