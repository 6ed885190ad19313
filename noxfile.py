# /// script
# dependencies = ["nox[rattler,uv]>=2026.12.24"]
# ///
"""Every check of the project. `nox` alone runs those that a change must pass."""

import os
import platform
import shutil
import sys
from pathlib import Path

import nox
import uv

PROJECT = nox.project.load_toml("pyproject.toml")
OLDEST, *_, NEWEST = nox.project.python_versions(PROJECT)
CLOUDS = ("eks", "gke", "aks", "ack")
UV = uv.find_uv_bin()
# The control plane's tests mostly wait, so there are more workers than cores. In large
# batches, one worker would be left with most of them.
IN_PARALLEL = ("--numprocesses=4", "--maxschedchunk=5")

# These sessions take their Python, and their Node.js, from conda-forge.
on_oldest = nox.session(python=OLDEST, venv_backend="rattler")
on_newest = nox.session(python=NEWEST, venv_backend="rattler")
with_node = nox.session(python=NEWEST, venv_backend="rattler", venv_params=["nodejs=24"])

nox.options.default_venv_backend = "uv"
# A bare `nox` runs two sessions at a time, the longest first. A named one keeps the terminal.
nox.options.allow_parallel = True
nox.options.parallel = 1 if {"-s", "--session", "--sessions"} & {*sys.argv} else 2
# Without cached bytecode, each process that a test starts would compile the SDKs again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def install(session, extras, *groups, pins=()):
    wanted = ["--editable", f".[{extras}]", *nox.project.dependency_groups(PROJECT, *groups), *pins]
    into = f"--python={session.virtualenv.location}"
    session.run_install(UV, "pip", "install", into, *wanted, external=True, silent=True)


@on_newest
def tests(session):
    """All tests but the CDK's and Terraform's. Those of the core take turns on the clouds."""
    install(session, "all,testing,pulumi", "test")
    session.run("pytest", *(session.posargs or [*IN_PARALLEL, "--one-cloud"]))


@on_newest
def terraform(session):
    """The Terraform recipes under the real providers, with no network but loopback."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        session.skip("It needs Linux on x86-64, for a network namespace and the providers.")
    if obstacle := session.run("python", "-m", "tests.terraform.namespace", silent=True):
        session.skip(obstacle.strip())
    install(session, "eks,gke,testing", "test")
    session.run("python", "-m", "tests.terraform", *(session.posargs or ["--numprocesses=2"]))


@with_node
def cdk(session):
    """The CDK construct."""
    install(session, "cdk,testing", "test")
    session.run("pytest", "tests/cdk", *session.posargs)


@on_oldest
def lowest(session):
    """A slice of every test file, on the oldest Python and the floor of each dependency."""
    extras = PROJECT["project"]["optional-dependencies"]
    wanted = [*PROJECT["project"]["dependencies"]]
    wanted += [each for extra in (*CLOUDS, "testing", "pulumi") for each in extras[extra]]
    floors = [requirement.replace(">=", "==") for requirement in wanted]
    install(session, "all,testing,pulumi", "test", pins=floors)
    session.run("pytest", "--numprocesses=2", "--sample=60")
    # These lean hardest on the dependencies.
    commands = ("tests/cli/test_commands.py", "tests/cli/test_replace_command.py")
    whole = ("tests/kube", "tests/display/test_tables.py", *commands)
    session.run("pytest", "-m", "not control_plane", *whole)
    session.run("pytest", "-k", "managed-plain", "tests/providers/test_conformance.py")


@nox.session
def build(session):
    """Install the wheel with one cloud at a time, then from git, and run the demo elsewhere."""
    checkout, scratch = Path.cwd(), Path(session.create_tmp()).resolve()
    session.run(UV, "build", "--quiet", "--out-dir", scratch, external=True)
    wheel = max(scratch.glob("*.whl"), key=lambda path: path.stat().st_mtime)
    sources = [(cloud, wheel.as_uri()) for cloud in CLOUDS]
    if shutil.which("git") and Path(".git").exists():
        sources.append(("eks", f"git+{checkout.as_uri()}"))
    else:
        session.warn("The install from git is left out: it needs git, and a clone.")
    session.chdir(scratch)
    for cloud, source in sources:
        requirement = f"nodepools[{cloud},testing] @ {source}"
        demo = ("--isolated", "--from", requirement, "nodepools", "demo", cloud)
        session.run(UV, "tool", "run", *demo, external=True)


@nox.session
def types(session):
    """Strict mypy on the source, and a user's mypy on the manual's examples."""
    install(session, "all,testing,pulumi,cdk", "types")
    session.run("mypy")
    session.run("python", "tests/typecheck.py")


@with_node
def docs(session):
    """Build the manual, with warnings as errors. `tests` and `terraform` run its examples."""
    install(session, "cdk,pulumi,testing", "docs")
    session.run("sphinx-build", "--fail-on-warning", "--fresh-env", "docs", "docs/_build")


@nox.session
def lint(session):
    """Style, and the layers that imports must respect."""
    install(session, "all", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session(default=False, requires=["lint"])
def quick(session):
    """Lint, and a slice of every test file. It fetches nothing from conda-forge."""
    install(session, "all,testing,pulumi", "test")
    session.run("pytest", "--numprocesses=auto", "--sample=20", "-m", "not control_plane")


@nox.session(python=NEWEST, venv_backend="rattler", default=False)
def full(session):
    """What `tests` runs, on every cloud. `--force-python` chooses another Python."""
    install(session, "all,testing,pulumi", "test")
    session.run("pytest", *IN_PARALLEL, *session.posargs)


@nox.session(default=False)
def benchmarks(session):
    """Run every benchmark, or those named."""
    install(session, "all,testing")
    every = ("drain", "scale", "plan", "pools", "one_pool", "listing", "fleet", "forecast")
    failed = []
    for name in session.posargs or every:
        try:
            session.run("python", "-m", f"tests.benchmarks.{name}")
        except nox.command.CommandFailed:
            failed.append(name)
    if failed:
        session.error(f"These missed a target, or failed: {', '.join(failed)}")


@nox.session(default=False)
def campaign(session):
    """Run the sweep and 10,000 drawn fault schedules, or replay the one whose seed is given."""
    install(session, "all,testing")
    session.run("python", "-m", "tests.campaign", *session.posargs, env={"PYTHONHASHSEED": "0"})


@nox.session(default=False)
def scheduler(session):
    """Hold the plan against the real scheduler on 300 drawn clusters, or replay one by its seed."""
    install(session, "gke,testing")
    session.run("python", "-m", "tests.scheduler", *session.posargs)
