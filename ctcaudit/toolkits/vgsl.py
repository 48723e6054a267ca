"""Parse VGSL, the network notation of Tesseract and kraken. Each supplies its own layers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain

from ctcaudit.errors import InputError
from ctcaudit.util.wording import quoted

# Maps each layer's pattern to a function that gives its stages, or to None if it keeps the width.
Layers = Mapping[str, Callable[[re.Match[str]], str] | None]

_INPUT = re.compile(r"\[?\s*(\d{1,9}),(\d{1,9}),(?P<width>\d{1,9}),(\d{1,9})")
_OPENING = {"]": "[", ")": "("}
_HINT = "Write it as in '[1,48,0,1 Cr3,3,16 Mp2,2 Lbx100]', or give the network as stages."


@dataclass(frozen=True)
class Network:
    """A network's input size (0 means any), and the stages that its layers apply to the width."""

    height: int
    width: int
    depth: int
    stages: tuple[str, ...]


def is_vgsl(text: str) -> bool:
    """Return whether `text` starts like a VGSL network, with the four sizes of its input."""
    return _INPUT.match(text) is not None


def with_width(spec: str, width: int) -> str:
    """Return the network `spec` with its input width set to `width`.

    >>> with_width("[1,48,0,1 Mp2,2]", 400)
    '[1,48,400,1 Mp2,2]'
    """
    found = _INPUT.match(spec)
    assert found is not None
    return f"{spec[: found.start('width')]}{width}{spec[found.end('width') :]}"


def parse_network(spec: str, layers: Layers, toolkit: str) -> Network:
    """Parse a VGSL network. Layers in square brackets run in series, in round ones in parallel.

    >>> pools = {r"Mp\\d,(\\d)": lambda layer: f"pool:k={layer[1]}"}
    >>> parse_network("[1,48,0,1 Mp2,3 (Mp2,2 [Mp1,2 Mp2,1])]", pools, "a toolkit").stages
    ('pool:k=3', 'pool:k=2', 'pool:k=1')
    """
    if not (sizes := _INPUT.match(spec)):
        raise InputError(f"{quoted(spec)} is not a VGSL network", _HINT)
    groups: list[tuple[str, list[list[str]]]] = [("", [])]  # each open bracket and its members
    rest = spec[: sizes.start(1)] + spec[sizes.end() :]
    while rest := rest.lstrip():
        if rest[0] in "[(":
            groups.append((rest[0], []))
            rest = rest[1:]
        elif groups[-1][0] == _OPENING.get(rest[0]):
            bracket, members = groups.pop()
            # Branches must agree in width, and the toolkits take the last one's.
            groups[-1][1].append(list(chain(*(members if bracket == "[" else members[-1:]))))
            rest = rest[1:]
        else:
            stages, rest = _layer(rest, layers, toolkit)
            groups[-1][1].append([stages] if stages else [])
    if len(groups) > 1:
        raise InputError(f"the network {quoted(spec)} leaves a bracket open", _HINT)
    _, height, width, depth = map(int, sizes.groups())
    return Network(height, width, depth, tuple(chain(*groups[0][1])))


def _layer(text: str, layers: Layers, toolkit: str) -> tuple[str, str]:
    """Parse the layer at the start of `text`. Return its stages and the remaining text."""
    for pattern, stages in layers.items():
        if layer := re.match(rf"(?:{pattern})(?![\d,.a-z])", text):
            return stages(layer) if stages else "", text[layer.end() :]
    raise InputError(
        f"the network has {quoted(text.split()[0].rstrip('])') or text[0])}, which is no layer of "
        f"{toolkit} whose frames ctcaudit knows",
        _HINT,
    )
