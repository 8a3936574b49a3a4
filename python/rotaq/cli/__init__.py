"""The `rotaq` command. Its modules import NumPy and Rich only when a command needs them."""

import io
import sys
from typing import Annotated

import typer

import rotaq
from rotaq.cli import build, change, evaluate, info, kv_eval, reproduce, search
from rotaq.cli.errors import reported_errors

# Help stays plain text: Typer's Rich help takes longer to import than all the rest.
app = typer.Typer(
    help="Compress vectors to a few bits a coordinate, with no training, and search them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(evaluate.demo)
app.command("eval")(evaluate.evaluate)
app.command()(build.build)
app.command()(search.search)
app.command()(info.info)
app.command()(change.add)
app.command()(change.remove)
app.command()(change.merge)
app.command()(info.verify)
app.command("kv-eval")(kv_eval.kv_eval)
app.command()(reproduce.reproduce)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"rotaq {rotaq.__version__} ({rotaq.isa()})")
        raise typer.Exit


@app.callback()
def _global_options(
    threads: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    if threads:
        rotaq.set_num_threads(threads)


def main(arguments: list[str] | None = None) -> None:
    """Runs a command and exits: with 0, 1 after an error, or 2 after a mistake in its use."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # ids that the terminal cannot spell
    with reported_errors():
        app(arguments, prog_name="rotaq")
