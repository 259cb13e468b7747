"""The `sandlatch` command.

Every command module is imported to build `--help`, so each imports what is slow to load only inside its commands.
"""

import gc
import importlib
import os
import pkgutil
import sys
from typing import Annotated

import typer

from sandlatch.cli import commands
from sandlatch.cli.terminal import complain
from sandlatch.schemas.errors import SandlatchError

EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
_ALLOCATIONS_A_COLLECTION = 100_000
"""At Python's default, a tenth of the start-up goes on searching what is being imported for garbage."""


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"sandlatch {version('sandlatch')}")
        raise typer.Exit


def _global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Declares the options that come before a command."""


def build_app() -> typer.Typer:
    """Gather the `app` of each module in `commands`."""
    app = typer.Typer(
        help="Join sandbox sensors into one account of each AI agent, and contain the ones that misbehave.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=_global_options,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def tune_libraries() -> None:
    """Set the environment variables that Arrow and NumPy read when they are loaded."""
    # Arrow's own allocator hands memory back between flushes, and each page of it then has to be cleared again.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy is loaded only because Arrow and river ask for it


def main() -> None:
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    tune_libraries()
    try:
        build_app()(prog_name="sandlatch")
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except SandlatchError as error:
        complain(str(error))
        sys.exit(EXIT_USAGE)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(EXIT_USAGE)
