"""The program as a whole: its commands, its signals, and how it ends."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from nodepools import InvalidInputError, NodePoolError
from nodepools._cli import output
from nodepools._cli.changes import plan
from nodepools._cli.conformance import conformance
from nodepools._cli.contents import list_nodes, list_workloads
from nodepools._cli.demo import demo
from nodepools._cli.exits import Exit, Sigterm, UnexpectedError, exit_for, stopped_by
from nodepools._cli.reads import describe, find, list_
from nodepools._cli.replace import replace
from nodepools._cli.wording import for_shell
from nodepools._display.tracebacks import TRACEBACK_VARIABLE

plan.add_command(replace)


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:  # Or click would hide which signal it was.
            raise stopped_by(interrupt) from interrupt
        except NodePoolError as error:  # Here it is still known which command ran.
            for_shell(error)
            raise


@click.group(
    "nodepools",
    cls=_Program,
    commands=[
        demo,
        list_,
        find,
        describe,
        list_nodes,
        list_workloads,
        plan,
        *plan.commands.values(),
        conformance,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nodepools")
def program() -> None:
    """Retire Kubernetes node pools safely on EKS, GKE, AKS and ACK.

    New here? `nodepools demo` needs no account, and `nodepools list` no ID.

    \b
    A pool's ID is one of these, an ARN, a GKE resource name, an ARM id or a console's URL.
    A cluster's lacks the last part.
      eks://ACCOUNT/REGION/CLUSTER/POOL     aks://SUBSCRIPTION/GROUP/CLUSTER/POOL
      gke://PROJECT/LOCATION/CLUSTER/POOL   ack://REGION/CLUSTER_ID/POOL
    POOL may also be karpenter:NAME, or on EKS asg:NAME for a self-managed group.
    """


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, _terminate)
    sys.exit(run(sys.argv[1:]))


def _terminate(*_: object) -> NoReturn:
    raise Sigterm


def run(arguments: Sequence[str]) -> int:
    """Carry out one command line, and return its exit code."""
    as_json = "--json" in arguments
    try:
        return int(program.main(arguments, "nodepools", standalone_mode=False) or Exit.DONE)
    except click.ClickException as mistake:
        if not as_json:
            mistake.show()
            return Exit.BAD_INPUT
        error: NodePoolError = InvalidInputError(mistake.format_message())
    except click.Abort:
        error = stopped_by(KeyboardInterrupt())
    except Exception as failure:
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        error = failure if isinstance(failure, NodePoolError) else _unexpected(failure)
    if as_json:
        output.show_json(error)
    output.show_value(error, err=True)
    return exit_for(error)


def _unexpected(failure: Exception) -> NodePoolError:
    error = UnexpectedError(f"Unexpected {type(failure).__name__}: {failure}")
    error.advice = f"Set {TRACEBACK_VARIABLE}=1 to see where it came from."
    return error
