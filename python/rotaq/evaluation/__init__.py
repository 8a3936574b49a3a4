"""Measurement of recall, size and speed, for the command line and the benchmark alike."""
