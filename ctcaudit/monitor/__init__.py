"""Watch the CTC loss calls of a training run. Only the `adapters` import a framework.

An adapter describes each call as a `LossCall` and gives it to a `Monitor`. The monitor identifies
the samples (`naming`), runs the checks (`call_checks`), and adds the results to a `RunTally`. A
`journal` carries each process's tally to `ctcaudit run`, and `reporting` makes the report.
"""
