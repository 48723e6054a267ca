"""Save and restore a model and the random generators, whatever a step does to them."""

import copy
import random
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

_CONTAINERS = list, set, dict, OrderedDict, defaultdict  # a subclass may refuse to be refilled


class ModelState:
    """A model's attributes, modes, buffers and gradients, and its weights if they are at risk.

    Until `restore`, no weight has a gradient, so an optimizer's step does nothing.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._attributes = [(each, _attributes_of(each)) for each in model.modules()]
        self._weights = [(each, each.data, each.grad) for each in model.parameters()]
        self._values = [(each, each.detach().clone()) for each in model.buffers()]
        self._has_weights = False
        for weight, _, _ in self._weights:
            weight.grad = None

    def keep_weights(self) -> None:
        """Copy the weights too, before a step whose arithmetic is real."""
        if not self._has_weights:
            self._has_weights = True
            self._values += [(data, data.to("cpu", copy=True)) for _, data, _ in self._weights]

    def restore_attributes(self) -> None:
        """Restore the modules' attributes, which may have cached a shape-only result."""
        for module, attributes in self._attributes:
            own = vars(module)
            for name in own.keys() - attributes.keys():
                del own[name]
            for name, (value, contents) in attributes.items():
                own[name] = value
                if isinstance(value, list):
                    value[:] = contents
                elif contents is not None:
                    value.clear()
                    value.update(contents)

    def restore(self) -> None:
        """Restore the whole model."""
        self.restore_attributes()
        for weight, data, gradient in self._weights:
            weight.data = data
            weight.grad = gradient
        with torch.no_grad():
            for tensor, value in self._values:
                if not torch.equal(tensor, value.to(tensor.device)):  # some cannot be written to
                    tensor.copy_(value)


def _attributes_of(module: torch.nn.Module) -> dict[str, tuple[Any, Any]]:
    """Return each attribute's value, with a copy of its contents if it is a plain container."""
    return {
        name: (value, copy.copy(value) if type(value) in _CONTAINERS else None)
        for name, value in vars(module).items()
    }


class RandomState:
    """The state of the global generators of Python, NumPy and torch, and of `generators`."""

    def __init__(self, generators: Iterable[torch.Generator] = ()) -> None:
        gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        every = torch.default_generator, *gpus, *generators
        self._torch = [(each, each.get_state()) for each in every]
        self._mps = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
        self._python, self._numpy = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        """Restore every generator."""
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        if self._mps is not None:
            torch.mps.set_rng_state(self._mps)
        for generator, state in self._torch:
            generator.set_state(state)


def generators_of(loader: object) -> list[torch.Generator]:
    """Return the generators of a loader and of its samplers."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    owners = loader, getattr(loader, "sampler", None), sampler
    found = (getattr(owner, "generator", None) for owner in owners)
    return [each for each in found if isinstance(each, torch.Generator)]
