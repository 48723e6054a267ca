"""One adapter per framework, which turns the calls of its CTC loss into `LossCall`s.

An adapter has the functions `install` and `uninstall`, which may each be called repeatedly. While
it is installed, it gives each call to the last of `monitor.monitors`.
"""

# The adapter to install once each module has been imported.
ADAPTERS = {
    "torch": "ctcaudit.monitor.adapters.torch",
    "datasets": "ctcaudit.monitor.adapters.hf_datasets",
    "tensorflow": "ctcaudit.monitor.adapters.tensorflow",
    "optax": "ctcaudit.monitor.adapters.jax",
    "keras": "ctcaudit.monitor.adapters.keras",
}
