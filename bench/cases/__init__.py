"""One module a case.

A case has a docstring, whose first line `--help` shows, and `run(settings)`, which yields tables.
It may add options of its own with `add_arguments(parser)`.
"""
