"""The `jaxtrack` command. Each subcommand parses its options and calls the library."""

import ctypes
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from jaxtrack import __version__
from jaxtrack.cli import compare, evaluate, export, flow, gift, models, shards, texture, track, train
from jaxtrack.cli.options import print_error
from jaxtrack.errors import InputError

M_ARENA_MAX = -8
"""The `mallopt` parameter for glibc's maximum number of heap arenas."""
INFERENCE_COMMANDS = ("track", "flow", "eval", "compare", "gift")

app = typer.Typer(
    help="Point tracking in JAX: where each point is, and whether it is visible, in every frame.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(track.track)
app.command()(flow.flow)
app.command()(export.export)
app.command()(export.render)
app.command()(train.train)
app.command()(shards.shards)
app.command("eval")(evaluate.evaluate)
app.command()(compare.compare)
app.command()(texture.texture)
app.add_typer(gift.app, name="gift")
app.command()(models.models)


def _print_version(requested: bool) -> bool:
    if requested:
        print(f"jaxtrack {__version__}")
        raise typer.Exit
    return requested


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the `jaxtrack` command with `arguments`, by default the process's, and exit."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in INFERENCE_COMMANDS:
        _use_single_malloc_arena()
    run_app(app, "jaxtrack", arguments)


def _use_single_malloc_arena() -> None:
    """Disable glibc's per-thread arenas, which retain freed frames: about 20% of inference's peak memory."""
    if sys.platform == "linux":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def run_app(app: typer.Typer, name: str, arguments: Sequence[str]) -> NoReturn:
    """Run `app` and exit. A usage error (status 2) or an input or OS error (status 1) prints one line."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # `DamagedError` reports a truncated TIFF.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(arguments or ["--help"], prog_name=name, standalone_mode=False) or 0)
    except typer.TyperException as error:
        print_error(InputError(error.format_message()))
        sys.exit(2)
    except (InputError, OSError) as error:
        print_error(error)
        sys.exit(1)
