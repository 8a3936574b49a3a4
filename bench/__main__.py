"""Runs benchmark cases. Options that are left out take each case's full-size defaults."""

import argparse
import ast
import importlib
import os
import subprocess
import sys
from pathlib import Path

from bench.settings import Settings, add_arguments

CASES = {path.stem: path for path in sorted(Path(__file__).parent.glob("cases/[!_]*.py"))}
# These libraries size their thread pools once, when they are loaded.
THREAD_VARIABLES = ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def make_parser(add_help: bool) -> argparse.ArgumentParser:
    summaries = {
        name: ast.get_docstring(ast.parse(path.read_text())) for name, path in CASES.items()
    }
    lines = [f"  {name:12} {(text or '').splitlines()[0]}" for name, text in summaries.items()]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["cases:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=add_help,
        allow_abbrev=False,
    )
    add_arguments(parser)
    return parser


def main() -> None:
    threads = make_parser(add_help=False).parse_known_args()[0].threads
    if len(threads) > 1:
        for count in threads:
            command = [sys.executable, "-m", "bench", *sys.argv[1:], "--threads", str(count)]
            if status := subprocess.run(command).returncode:
                sys.exit(status)
        return
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads[0])))

    import rotaq
    from rotaq.cli.errors import reported_errors
    from rotaq.evaluation.timing import machine
    from rotaq.report import print_json, print_tables

    rotaq.set_num_threads(threads[0])
    parser = make_parser(add_help=True)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE")
    cases = {
        name: importlib.import_module(f"bench.cases.{name}") for name in CASES if name in sys.argv
    }
    for case in cases.values():
        if hasattr(case, "add_arguments"):
            case.add_arguments(parser)
    settings = parser.parse_args(namespace=Settings())
    if not settings.json:
        print(f"rotaq {rotaq.__version__} on {machine()}\n")
    with reported_errors():
        for name in settings.cases:
            for table in cases[name].run(settings):
                if settings.json:
                    print_json({"case": name, "machine": machine(), **table.to_json()})
                else:
                    print_tables([table])
                sys.stdout.flush()


if __name__ == "__main__":
    main()
