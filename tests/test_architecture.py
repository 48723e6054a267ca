"""Imports go one way, as docs/architecture.md draws it."""

import ast
import graphlib

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "ctcaudit"

# A part may import itself and the layers before its own.
LAYERS = [
    {"errors"},
    {"util", "options"},
    {"report"},
    {"ctc"},
    {"manifests", "media", "labels", "frame_rules"},
    {"toolkits"},
    {"inference"},
    {"sources"},
    {"checks"},
    {"pipeline"},
    {"monitor"},
    {"commands", "torch"},
    {"api", "cli", "watching"},
]
MAY_IMPORT = {part: set().union(*LAYERS[:n]) for n, layer in enumerate(LAYERS) for part in layer}
ENTRANCES = {"ctcaudit", "ctcaudit.__main__", "ctcaudit.torch"}

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
}


def part_of(module):
    return module.split(".")[1]


def run_time_nodes(node):
    yield node
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from run_time_nodes(child)


def imports_of(module):
    found = set()
    for node in run_time_nodes(MODULES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = {f"{node.module}.{alias.name}" for alias in node.names}
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys()


def test_each_part_imports_only_those_above_it():
    wrong = [
        f"{module} imports {imported}"
        for module in MODULES.keys() - ENTRANCES
        for imported in imports_of(module)
        if imported in ENTRANCES
        or part_of(imported) not in {part_of(module), *MAY_IMPORT[part_of(module)]}
    ]
    assert not wrong


def test_no_modules_import_each_other():
    try:
        graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_only_the_command_line_prints_or_exits():
    wrong = [
        f"{module}:{node.lineno}"
        for module in MODULES.keys() - ENTRANCES
        if part_of(module) != "cli"
        for node in ast.walk(MODULES[module])
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "exit", "sys.exit")
    ]
    assert not wrong


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def names_defined_in(tree):
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            found.add(getattr(node, "attr", None) or getattr(node, "id", ""))
    return set(filter(is_private, found))


def test_no_module_reads_the_private_names_of_another():
    ours = {module: names_defined_in(tree) for module, tree in MODULES.items()}
    private = set().union(*ours.values())
    wrong = []
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ctcaudit"):
                wrong += [(module, each.name) for each in node.names if is_private(each.name)]
            elif isinstance(node, ast.Attribute) and node.attr in private - ours[module]:
                wrong.append((module, node.attr))
    assert not wrong
