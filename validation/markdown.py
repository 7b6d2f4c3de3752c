"""What the commands print."""

import os
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata


def line(cells: Sequence[object]) -> str:
    """One row of a Markdown table."""
    return "| " + " | ".join(map(str, cells)) + " |"


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """A Markdown table, with "-" where a row lacks a column."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([row.get(n, "-") for n in names] for row in rows)]
    return "\n".join(map(line, lines))


def machine(r_versions: Mapping[str, str] | None = None) -> str:
    """The hardware and versions behind a table."""
    versions = {"Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("numpy", "scipy")} | dict(
        r_versions or {}
    )
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores; {listed}."
