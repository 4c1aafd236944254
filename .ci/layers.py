"""Checks the layering rules of docs/architecture.md, and exits with 1 if one is broken.

Usage: python3 .ci/layers.py
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OFFLINE_CRATES = ["stepscope-profile", "stepscope-analysis", "stepscope-report"]
SHARED_CRATES = ["stepscope-model", "stepscope-format"]

ItemPath = tuple[str, ...]


def list_dependencies(package: str) -> set[str]:
    """Returns the packages that building `package` compiles, with all its features."""
    command = ["cargo", "tree", "--locked", "--all-features", "--edges=normal,build", "--prefix=none", "-p", package]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return {line.split()[0] for line in output.splitlines() if line}


def find_forbidden_dependencies() -> Iterator[str]:
    forbidden = {crate: ["stepscope-core"] for crate in OFFLINE_CRATES + SHARED_CRATES} | {"stepscope": OFFLINE_CRATES}
    for package, others in forbidden.items():
        for other in sorted(list_dependencies(package).intersection(others)):
            yield f"{package} depends on {other}"


def expand_use_tree(tree: str) -> Iterator[ItemPath]:
    """Yields each path in the body of a `use` declaration, such as `a::{b, c::{d, e}}`."""
    prefixes: list[ItemPath] = [()]
    path: ItemPath = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r"\bas \w+", "", tree)) + [","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            path = ()
            if token == "}":
                prefixes.pop()
        else:
            path += (token,)


def read_imports(source_directory: Path) -> dict[ItemPath, list[ItemPath]]:
    """Returns the absolute paths within the crate that each module imports. Only top-level `use` declarations count."""
    sources = {}
    for file in source_directory.rglob("*.rs"):
        parts = file.relative_to(source_directory).with_suffix("").parts
        sources[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file.read_text()
    imports: dict[ItemPath, list[ItemPath]] = {module: [] for module in sources}
    for module, source in sources.items():
        for tree in re.findall(r"^(?:pub(?:\(\w+\))? )?use ([^;]+);", source, re.MULTILINE):
            for path in expand_use_tree(tree):
                bases = {"crate": (), "self": module, "super": module[: len(module) - path.count("super")]}
                if path[0] in bases:
                    imports[module].append(bases[path[0]] + tuple(part for part in path if part not in bases))
                elif module + path[:1] in sources:
                    imports[module].append(module + path)
    return imports


def find_defining_module(path: ItemPath, imports: dict[ItemPath, list[ItemPath]]) -> ItemPath:
    """Returns the module that defines the item at `path`, following re-exports."""
    module = max((module for module in imports if path[: len(module)] == module), key=len)
    name = path[len(module) :][:1]
    origin = next((other for other in imports[module] if other[-1:] == name and other != path), None)
    return module if origin is None else find_defining_module(origin, imports)


def find_import_cycles() -> Iterator[str]:
    for source_directory in sorted(ROOT.glob("crates/*/src")):
        imports = read_imports(source_directory)
        graph = {
            module: {find_defining_module(path, imports) for path in paths} - {module}
            for module, paths in imports.items()
        }
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            cycle = " <- ".join("::".join(module) or "crate" for module in error.args[1])
            yield f"{source_directory.parent.name} has an import cycle: {cycle}"


if __name__ == "__main__":
    sys.exit("\n".join([*find_forbidden_dependencies(), *find_import_cycles()]) or 0)
