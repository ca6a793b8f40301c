"""What the benchmarks run on."""

import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from opdock_bench.timing import seconds


def describe() -> str:
    fields = dict(re.findall(r"^([^\t\n]+)\t*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    sets = sorted({"avx2", "avx512f"} & set(fields.get("flags", "").split()))
    family = f"family {fields['cpu family']}" if "cpu family" in fields else platform.machine()
    return ", ".join([fields.get("model name", "CPU"), family, *sets])


def memory_speed(threads: int) -> float:
    """Bytes a second, read and written together, in the best of a few copies of 512 MiB."""
    source = np.ones(512 << 20, np.uint8)
    parts = np.array_split(np.empty_like(source), threads), np.array_split(source, threads)
    with ThreadPoolExecutor(threads) as pool:
        best = min(seconds(lambda: list(pool.map(np.copyto, *parts))) for _ in range(5))
    return 2 * source.nbytes / best
