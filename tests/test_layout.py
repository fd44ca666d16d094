"""The rules of docs/code.md. The layers themselves stand in pyproject.toml."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
SOURCES = [*(ROOT / "grasping").rglob("*.py"), *(ROOT / "envs").rglob("*.py"), *(ROOT / "benchmarks").glob("*.py")]


def test_packages_import_only_the_layers_below_them():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and " 0 broken" in result.stdout, result.stdout


def test_no_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("grasping", "grasp_envs", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100


def foreign_private_names(source):
    """Private names that a module imports, or reads from another object without defining them itself."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    read = {node.attr for node in attributes if getattr(node.value, "id", None) != "self"} - defined
    imported = {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
    private = {name for name in read | imported if name.startswith("_") and not name.startswith("__")}
    return private - {"_asdict", "_replace", "_fields"}  # A named tuple's public methods.


def test_no_private_name_is_used_outside_its_module():
    assert foreign_private_names("from a import _b\npolicy._network\nself._own") == {"_b", "_network"}
    assert {path.name: names for path in SOURCES if (names := foreign_private_names(path.read_text()))} == {}
