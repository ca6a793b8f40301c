"""Each seed draws an operator, a sample and a route, which must give what the plain call gives."""

import collections
import itertools
import os
import resource
import time
import traceback

import jax_routes
import onnx_routes
import opdock
import pytest
import torch_routes
from route_cases import Case, Refused

pytestmark = pytest.mark.filterwarnings("ignore")


def isolated(case):
    operator = opdock.load(case.plugin.path, isolated=True)[case.operator.__name__]
    opdock.load(case.plugin.path)  # Otherwise the saved programs of later tests would be isolated.
    for call in case.calls:
        frozen = not case.mutated and case.one_in(2)
        found = case.plain(call, operator=operator, frozen=frozen)
        case.compare(found, case.plain(call, frozen=frozen))


# A slow route has a small share of the seeds.
SHARES = {
    torch_routes.eager: 10,
    torch_routes.compiled: 4,
    torch_routes.inductor: 1,
    torch_routes.exported: 6,
    torch_routes.vmap: 12,
    jax_routes.eager: 3,
    jax_routes.jit: 4,
    jax_routes.vmap: 4,
    onnx_routes.by_hand: 12,
    onnx_routes.from_torch: 1,
    isolated: 9,
}
TURNS = [route for turn in range(max(SHARES.values())) for route in SHARES if turn < SHARES[route]]
# Inductor's first C++ would take half as long as all the others together.
FIXED_SEEDS = [seed for seed, route in enumerate(TURNS) if route is not torch_routes.inductor]


def name_of(route):
    return f"{route.__module__.removesuffix('_routes')}.{route.__name__}".removeprefix("test.")


def run(seed):
    """Gives the route's name and the verdict. It prints the reason for a failure."""
    route, case = TURNS[seed % len(TURNS)], None
    try:
        route(case := Case(seed))
        assert case.compared, "the route has compared nothing"
    except Refused as refusal:
        return name_of(route), f"refused ({refusal})"
    except (Exception, pytest.fail.Exception):
        rerun = f"OPDOCK_TEST_SEEDS={seed} pytest -s tests/routes"
        print(f"\nFAILED {name_of(route)}: {case}\n{traceback.format_exc()}{rerun}", flush=True)
        return name_of(route), "failed"
    return name_of(route), "agreed"


def chosen_seeds():
    first, *others = map(int, os.environ.get("OPDOCK_TEST_SEEDS", "0").split())
    if seconds := os.environ.get("OPDOCK_TEST_SECONDS"):
        end = time.monotonic() + float(seconds)
        return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first))
    if count := os.environ.get("OPDOCK_TEST_CASES"):
        return range(first, first + int(count))
    return [first, *others] if "OPDOCK_TEST_SEEDS" in os.environ else FIXED_SEEDS


def test_every_route_agrees_with_the_plain_call():
    seeds = collections.defaultdict(list)
    for seed in chosen_seeds():
        seeds[run(seed)].append(seed)
    for (route, verdict), each in sorted(seeds.items()):
        print(f"{route:16} {len(each):6} {verdict}", *each if verdict == "failed" else ())
    usage, count = resource.getrusage(resource.RUSAGE_SELF), sum(map(len, seeds.values()))
    print(f"{count} cases, {time.process_time():.0f} s of CPU, {usage.ru_maxrss >> 10} MiB at most")
    assert count
    assert not [
        seed for (_, verdict), each in seeds.items() if verdict == "failed" for seed in each
    ]
    if count >= len(FIXED_SEEDS):
        compared = {route for route, verdict in seeds if verdict == "agreed"}
        assert compared == {route for route, _ in seeds}, "a route has refused all its cases"
