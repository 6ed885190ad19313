"""Every check of the project. `nox` alone runs those that a change must pass."""

import platform
import sys
from pathlib import Path

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
CLOUDS = ("eks", "gke", "aks", "ack")

nox.options.default_venv_backend = "uv|virtualenv"


def install(session, extras, *groups):
    tools = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--editable", f".[{extras}]", *tools)


@nox.session
def lint(session):
    """Style, and the layers that imports must respect."""
    install(session, "all", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def types(session):
    """Strict mypy on the source, and a user's mypy on the manual's examples."""
    install(session, "all,testing,pulumi,cdk", "types")
    session.run("mypy")
    session.run("python", "tests/typecheck.py")


@nox.session
def tests(session):
    """All tests but the CDK's and Terraform's."""
    install(session, "all,testing,pulumi", "test")
    # The control plane's tests mostly wait, so there are more workers than cores.
    session.run("pytest", "--ignore=tests/cdk", *(session.posargs or ["--numprocesses=4"]))


@nox.session
def cdk(session):
    """The CDK construct, which needs Node.js."""
    install(session, "cdk,testing", "test")
    session.run("pytest", "tests/cdk")


@nox.session
def terraform(session):
    """The Terraform recipes under the real providers, with no network but loopback."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        session.skip("It needs Linux on x86-64, for a network namespace and the providers.")
    install(session, "eks,gke,testing", "test")
    session.run("python", "-m", "tests.terraform", *(session.posargs or ["--numprocesses=3"]))


@nox.session
def lowest(session):
    """The conformance suite and the layers above it, on the floor of each dependency."""
    extras = PROJECT["project"]["optional-dependencies"]
    wanted = [*PROJECT["project"]["dependencies"]]
    wanted += [each for extra in (*CLOUDS, "testing") for each in extras[extra]]
    session.install(
        "--editable",
        ".",
        *(requirement.replace(">=", "==") for requirement in wanted),
        *nox.project.dependency_groups(PROJECT, "test"),
    )
    session.run(
        "pytest",
        "--numprocesses=auto",
        "-k=not quirky",
        "tests/providers/test_conformance.py",
        "tests/verbs/test_sequence.py",
        "tests/cli/test_commands.py",
        "tests/display/test_tables.py",
        "tests/kube",
    )


@nox.session
def docs(session):
    """Build the manual, with warnings as errors. `tests` and `terraform` run its examples."""
    install(session, "cdk,pulumi,testing", "docs")
    session.run("sphinx-build", "--fail-on-warning", "--fresh-env", "docs", "docs/_build")


@nox.session
def build(session):
    """Install the wheel with one cloud at a time, then from git, and run the demo elsewhere."""
    session.install("build", "uv")
    checkout, scratch = Path.cwd(), Path(session.create_tmp()).resolve()
    session.run("python", "-m", "build", "--outdir", scratch)
    wheel = max(scratch.glob("*.whl"), key=lambda path: path.stat().st_mtime)
    sources = [(cloud, wheel.as_uri()) for cloud in CLOUDS] + [("eks", f"git+{checkout.as_uri()}")]
    session.chdir(scratch)
    for cloud, source in sources:
        requirement = f"nodepools[{cloud},testing] @ {source}"
        session.run(
            "uv", "tool", "run", "--isolated", "--from", requirement, "nodepools", "demo", cloud
        )


@nox.session(default=False)
def benchmarks(session):
    """Run every benchmark, or those named."""
    install(session, "all,testing")
    every = ("drain", "scale", "plan", "pools", "one_pool", "listing", "fleet", "forecast")
    for name in session.posargs or every:
        session.run("python", "-m", f"tests.benchmarks.{name}")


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
