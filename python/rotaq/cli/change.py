"""rotaq add, remove and merge. Each saves once, at the end, so a failure changes nothing."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rotaq
from rotaq.cli import options as o
from rotaq.cli.files import add_file, check_output, parse_key, parse_label, read_ids
from rotaq.cli.info import describe
from rotaq.report import print_facts, progress


def add(
    path: o.IndexFile,
    files: o.VectorFiles,
    upsert: Annotated[bool, Option("--upsert", help="Replace rows whose ids exist.")] = False,
    format: o.Format = None,
    column: o.Column = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = o.UTF8,
    as_json: o.Json = False,
) -> None:
    """Add files of vectors to an index."""
    index = rotaq.Index.load(path, mmap=True)
    keys = {"id_column": id_column, "label_column": label_column}
    reading = o.reading(format, column, header, decimal, encoding, **keys)
    before = len(index)
    read = sum(add_file(index, file, reading, upsert) for file in files)
    index.save(path)
    added = len(index) - before
    print_facts({"added": added, "replaced": read - added, "rows": len(index)}, as_json)


def remove(
    path: o.IndexFile,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="Ids to remove.")] = None,
    ids_from: Annotated[Path | None, Option(help="A file with one id a line.")] = None,
    label: Annotated[str | None, Option(help="Remove every row with this label.")] = None,
    as_json: o.Json = False,
) -> None:
    """Remove rows from an index, by id or by label."""
    if bool(ids or ids_from) == (label is not None):
        raise ValueError("say what to remove: either ids (or --ids-from FILE) or --label")
    index = rotaq.Index.load(path, mmap=True)
    missing = None
    if label is not None:
        removed = index.remove(label=parse_label(label, index))
    else:
        wanted = {parse_key(text, index.id_type, "id") for text in ids or []}
        wanted.update(read_ids(ids_from, index) if ids_from else [])
        removed = index.remove(sorted(wanted))
        missing = len(wanted) - removed
    if removed:
        index.save(path)
    print_facts({"removed": removed, "not found": missing, "rows": len(index)}, as_json)


def merge(
    paths: Annotated[list[Path], Argument(metavar="INDEX...", help="Indexes with equal settings.")],
    output: Annotated[Path, Option("-o", "--output", help="The merged index.")],
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Join indexes into one, without encoding again."""
    check_output(output, force)
    if len({path.resolve() for path in paths}) < max(2, len(paths)):
        raise ValueError("name two or more indexes, each once")
    index = rotaq.Index.load(paths[0], mmap=True)
    with progress("Merging") as advance:
        for done, path in enumerate(paths[1:], 2):
            other = rotaq.Index.load(path, mmap=True)
            try:
                index.merge(other)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{path}: {error}") from error
            advance(done / len(paths))
    check_output(output, force)
    index.save(output)
    print_facts(describe(index, output), as_json)
