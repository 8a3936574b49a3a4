"""rotaq add, remove and merge. Each saves once, at the end, so a failure changes nothing."""

from pathlib import Path
from typing import Any

from click import argument, command, option

import rotaq
from rotaq.cli import options as o
from rotaq.cli.files import add_file, check_output, parse_key, parse_label, read_ids
from rotaq.cli.info import describe
from rotaq.report import print_facts, progress


@command()
@o.index_file
@o.vector_files
@option("--upsert", is_flag=True, help="Replace rows whose ids exist.")
@o.reading()
@o.json
def add(
    path: Path, files: tuple[Path, ...], upsert: bool, reading: dict[str, Any], as_json: bool
) -> None:
    """Add files of vectors to an index."""
    index = rotaq.Index.load(path, mmap=True)
    before = len(index)
    read = sum(add_file(index, file, reading, upsert) for file in files)
    index.save(path)
    added = len(index) - before
    print_facts({"added": added, "replaced": read - added, "rows": len(index)}, as_json)


@command()
@o.index_file
@argument("ids", metavar="[ID]...", nargs=-1)
@option("--ids-from", type=o.PATH, help="A file with one id a line.")
@option("--label", help="Remove every row with this label.")
@o.json
def remove(
    path: Path, ids: tuple[str, ...], ids_from: Path | None, label: str | None, as_json: bool
) -> None:
    """Remove rows from an index, by id or by label."""
    if bool(ids or ids_from) == (label is not None):
        raise ValueError("say what to remove: either ids (or --ids-from FILE) or --label")
    index = rotaq.Index.load(path, mmap=True)
    missing = None
    if label is not None:
        removed = index.remove(label=parse_label(label, index))
    else:
        wanted = {parse_key(text, index.id_type, "id") for text in ids}
        wanted.update(read_ids(ids_from, index) if ids_from else [])
        removed = index.remove(sorted(wanted))
        missing = len(wanted) - removed
    if removed:
        index.save(path)
    print_facts({"removed": removed, "not found": missing, "rows": len(index)}, as_json)


@command()
@argument("paths", metavar="INDEX...", nargs=-1, required=True, type=o.PATH)
@option("-o", "--output", type=o.PATH, required=True, help="The merged index.")
@o.force
@o.json
def merge(paths: tuple[Path, ...], output: Path, force: bool, as_json: bool) -> None:
    """Join indexes with equal settings, without encoding again."""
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
