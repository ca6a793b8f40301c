"""Times opdock beside its peers, and prints a table of ratios for each kind of job. With no
arguments, tools/bench/run makes every run that docs/reference/performance.md reports, and draws
its chart."""

import argparse
import dataclasses
import importlib
import json
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import opdock
from threadpoolctl import threadpool_limits

from opdock_bench import machine, positions, suites, table, timing
from opdock_bench.suites import Options

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def matrix_name(text: str) -> str:
    if text not in positions.GENERATED and not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"expected U, P, B or a Matrix Market file, not {text!r}")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--threads", nargs="+", type=count, default=[1, 2], metavar="N", help="default: 1 2")
    add(
        "--matrices",
        nargs="+",
        type=matrix_name,
        default=list(positions.GENERATED),
        metavar="NAME",
        help="U, P, B (the default) or Matrix Market files",
    )
    add("--widths", nargs="+", type=count, metavar="N", help="columns of the dense operand")
    add("--dtype", choices=["float32", "float64"], default="float32")
    add("--aligned", action="store_true", help="start dense operands on a cache line")
    add("--only", default="", metavar="TEXT", help="run the tables whose title has this text")
    add("--rounds", type=count, default=timing.ROUNDS, metavar="N", help="turns for each contender")
    add("--json", type=Path, metavar="FILE", help="save the results at the last thread count")
    return parser.parse_args()


def measure_all(jobs: Iterable[timing.TimedJob], rounds: int) -> dict[str, list[timing.Result]]:
    tables = defaultdict(list)
    for job in jobs:
        if sys.stderr.isatty():
            print(f"{job.table}: {job.name}\033[K", end="\r", file=sys.stderr)
        tables[job.table].append(timing.measure(job, rounds))
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr)
    return tables


def main() -> None:
    chosen = parse_arguments()
    modules = [importlib.import_module(f"{suites.__name__}.{s}") for s in chosen.suites]
    print(f"opdock {opdock.__version__} on {machine.describe()}\n")
    for threads in chosen.threads:
        options = Options(threads, chosen.matrices, chosen.widths, chosen.dtype, chosen.aligned)
        opdock.set_num_threads(threads)
        threadpool_limits(threads)
        speed = machine.memory_speed(threads)
        print(
            f"# {threads} thread{'s' * (threads > 1)}: {speed / 1e9:.0f} GB/s from memory,",
            f"{machine.cache_speed(threads) / 1e9:.0f} GB/s from the shared cache,",
            f"{machine.arithmetic_speed() / 1e9:.0f} GFLOP/s\n",
        )
        measured = []
        for module in modules:
            jobs = (job for job in module.jobs(options) if chosen.only in job.table)
            for title, results in measure_all(jobs, chosen.rounds).items():
                print(table.render(title, results, speed), flush=True)
                measured += results
        if chosen.json:
            chosen.json.write_text(json.dumps(list(map(dataclasses.asdict, measured))))


if __name__ == "__main__":
    main()
