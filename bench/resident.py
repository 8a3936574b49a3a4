"""The memory that this process holds, as Linux counts it."""

import re
from pathlib import Path


def resident_bytes(peak: bool = False) -> int:
    field = "VmHWM" if peak else "VmRSS"
    found = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[0])


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")
