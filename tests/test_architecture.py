"""Imports point one way."""

import ast
import collections
import graphlib
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import palm_dist

PACKAGE = Path(palm_dist.__file__).parent
LAYERS = [
    ["arrays", "errors"],
    ["datasets", "kernels", "penalties", "progress"],
    ["io"],
    ["engine", "graphs", "stats"],
    ["cluster", "display", "nuisance"],
    ["model"],
    ["sqr", "tensor", "selection", "analysis"],
    ["grm"],
    ["loading"],
    ["views"],
    ["cli"],
]
FREE_OF_DASK = [
    "tensor.solvers.surrogate",
    "tensor.solvers.palm",
    "tensor.data.statistics",
    "tensor.forecasting.forecaster",
    "sqr.solver.prox_newton",
    "sqr.distribution.gibbs",
    "sqr.distribution.conditionals",
]


def imports(path):
    """Each imported module of the package, and whether it is imported at the top of the file."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("palm_dist."):
            for name in node.names:
                module = node.module.removeprefix("palm_dist.")
                inner = f"{module}.{name.name}"
                yield inner if inner in FILES else module, node in tree.body
        elif isinstance(node, ast.ImportFrom) and node.module == "palm_dist":
            yield from ((name.name, node in tree.body) for name in node.names if name.name in FILES)


def place(module):
    """The layer, and the part of it, that a module belongs to."""
    return next(
        (level, part)
        for level, parts in enumerate(LAYERS)
        for part in parts
        if f"{module}.".startswith(f"{part}.")
    )


FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if not (path.parent == PACKAGE and path.stem.startswith("__"))
}


def test_no_module_imports_from_a_layer_above_or_beside_it():
    for module, path in FILES.items():
        level, part = place(module)
        for imported, _ in imports(path):
            their_level, their_part = place(imported)
            assert their_part == part or their_level < level, f"{module} → {imported}"


@pytest.mark.parametrize("model", ["sqr", "grm", "tensor"])
def test_the_folders_of_a_model_import_each_other_one_way(model):
    graph = collections.defaultdict(set)
    for module, path in FILES.items():
        for imported, is_at_top in imports(path):
            ours, theirs = (name.split(".")[:2] for name in (module, imported))
            if is_at_top and ours[0] == theirs[0] == model and ours != theirs:
                graph[ours[-1]].add(theirs[-1])
    graphlib.TopologicalSorter(graph).prepare()  # which raises an error that names any cycle
    assert len(graph) > 3


def test_the_subfolders_of_every_package_import_each_other_one_way():
    folders = {module for module, path in FILES.items() if path.stem == "__init__"}
    graph = collections.defaultdict(set)
    for module, path in FILES.items():
        for imported, _ in imports(path):
            # The two children of the innermost package that holds both.
            names = (itertools.accumulate(m.split("."), "{}.{}".format) for m in (module, imported))
            parted = ((a, b) for a, b in zip(*names, strict=False) if a != b)
            ours, theirs = next(parted, (None, None))
            if {ours, theirs} <= folders:
                graph[ours].add(theirs)
    graphlib.TopologicalSorter(graph).prepare()
    assert {"io.axes", "sqr.fit", "tensor.long_modes.solvers"} <= graph.keys()


def test_there_is_no_cycle():
    graph = {module: {name for name, top in imports(path) if top} for module, path in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        (FREE_OF_DASK, ["dask", "zarr"]),
        (["cli"], ["numpy", "dask"]),
        (
            ["tensor.sylvester", "sqr.estimator", "selection.search"],
            ["matplotlib", "bokeh"],
        ),
    ],
)
def test_what_is_not_needed_is_not_loaded(modules, unwanted):
    script = f"import sys, {', '.join(f'palm_dist.{m}' for m in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not set(unwanted) & set(loaded)
