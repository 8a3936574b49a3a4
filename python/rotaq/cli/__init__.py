"""The `rotaq` command. Its modules import NumPy and Rich only when a command needs them."""

import io
import sys

import click

import rotaq
from rotaq.cli import build, change, evaluate, info, kv_eval, reproduce, search
from rotaq.cli.errors import reported_errors


def _print_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        print(f"rotaq {rotaq.__version__} ({rotaq.isa()})")
        context.exit()


@click.group(
    commands=[
        evaluate.demo,
        evaluate.evaluate,
        build.build,
        search.search,
        info.info,
        change.add,
        change.remove,
        change.merge,
        info.verify,
        kv_eval.kv_eval,
        reproduce.reproduce,
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.option("--threads", type=click.IntRange(1), help="Default: one a core.")
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version.",
)
def app(threads: int | None) -> None:
    """Compress vectors to a few bits a coordinate, with no training, and search them.

    Start with `rotaq demo`, or with `rotaq eval FILE`.
    """
    if threads:
        rotaq.set_num_threads(threads)


def main(arguments: list[str] | None = None) -> None:
    """Runs a command and exits: with 0, 1 after an error, or 2 after a mistake in its use."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # ids that the terminal cannot spell
    with reported_errors():
        app(arguments, prog_name="rotaq")
