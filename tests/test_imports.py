"""Imports point one way, as the map in docs/architecture.md says."""

import ast
import graphlib
import re
from importlib.util import resolve_name

from .support import ROOT


def imports():
    """Each module's imports from the package, also those inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "dali_jigsaw").rglob("*.py")
    }
    found = {name: set() for name in paths}
    for name, path in paths.items():
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                home = resolve_name("." * node.level + (node.module or ""), package)
                inner = (f"{home}.{alias.name}" for alias in node.names)
                found[name] |= {module if module in paths else home for module in inner}
    del found["dali_jigsaw"], found["dali_jigsaw.__main__"]  # the first imports only when asked
    return {name: used - {"dali_jigsaw"} for name, used in found.items()}


def test_there_is_no_import_circle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) > 100


def test_a_package_imports_only_from_the_rows_below_it():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("| In `dali_jigsaw/`")[2].partition("\n\n")[0].splitlines()
    row_of = {
        name: row
        for row, line in enumerate(table)
        for name in re.findall(r"`(\w+)", line.split("|")[1])
    }
    for name, used in imports().items():
        for other in used:
            assert row_of[name.split(".")[1]] <= row_of[other.split(".")[1]], (name, other)


def test_no_test_module_imports_from_another():
    """What they share is in tests/support."""
    for path in (ROOT / "tests").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not re.search(r"\btest_", node.module or ""), path
