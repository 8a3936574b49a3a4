"""The benchmark: rotaq and its peers on the same data. Run `python -m bench --help`."""
