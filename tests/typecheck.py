"""Check as a user's type checker would: it accepts the manual's examples, and catches slips."""

import configparser
import re
import sys
import tempfile
import textwrap
import tomllib
from pathlib import Path

from mypy import api

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```py(?:thon)?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
# An ignore that is not needed is an error, so each of these lines must be caught.
SLIPS = """
import nodepools
pool: nodepools.NodePool
cluster: nodepools.Cluster

pool.plan("delet")  # type: ignore[call-overload]
pool.plan("delete", missing_okay=False)  # type: ignore[call-overload]
pool.plan("drain", record=False)  # type: ignore[call-overload]
pool.plan("scale")  # type: ignore[call-overload]
cluster.plan("delete_pools", ["blue"], wait="no")  # type: ignore[call-overload]
nodepools.open_nodes("a=b").plan("delete")  # type: ignore[call-overload]
pool.delete(timout=600)  # type: ignore[call-arg]
pool.list_nodes()["a"].cpus  # type: ignore[attr-defined]
pool.list_workloads()[:2][0].pod  # type: ignore[attr-defined]
still_a_list: list[nodepools.NodePool] = cluster.pools()[1:]

async def main() -> nodepools.Result:
    await nodepools.run_async(pool.delete, timout=600)  # type: ignore[call-arg]
    assert pool.plan("delete").findings[0].code == "budget-never"
    return await nodepools.run_async(pool.scale, 2, timeout=600)
"""


def configuration(folder):
    """Take none of the project's settings but which of the CDK's services are worth reading."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    sections = configparser.ConfigParser()
    sections["mypy"] = {"cache_dir": ROOT / ".mypy_cache/examples"}
    for override in project["tool"]["mypy"]["overrides"]:
        if follow := override.get("follow_imports"):
            sections[f"mypy-{','.join(override['module'])}"] = {"follow_imports": follow}
    with (path := Path(folder, "mypy.ini")).open("w") as file:
        sections.write(file)
    return path


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slips.py").write_text(SLIPS)
        for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
            blocks = [textwrap.dedent(each) for each in BLOCK.findall(page.read_text())]
            name = re.sub(r"\W", "_", page.relative_to(ROOT).as_posix())
            if page.name == "cdk.md":  # Its examples go into the reader's own stack.
                blocks.insert(0, "# mypy: disable-error-code=name-defined")
            Path(folder, f"{name}.py").write_text("\n".join(blocks))
        flags = "warn-unused-ignores strict-equality check-untyped-defs allow-redefinition"
        # Examples use Pulumi's providers, which are not installed.
        flags += " ignore-missing-imports follow-imports=silent"
        options = [f"--{each}" for each in (*flags.split(), f"config-file={configuration(folder)}")]
        report, errors, status = api.run([*options, folder])
    print(report, errors, sep="", end="")
    return status


if __name__ == "__main__":
    sys.exit(main())
