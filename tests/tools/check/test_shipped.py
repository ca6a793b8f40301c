"""Every plugin and example that the build has must pass the checker, with no warning.

$OPDOCK_CHECK_SEEDS says how many seeds to try; the default is one.
"""

import os
from pathlib import Path

import pytest

BUILD = Path(os.environ["OPDOCK_BUILD"])
PLUGINS = sorted([*BUILD.glob("host/opdock/plugins/*.so"), *BUILD.glob("example_ops/*.so")])


def test_the_list_has_plugins_and_examples():
    assert {"sparse", "graph", "optim", "relu"} <= {plugin.stem for plugin in PLUGINS}


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPDOCK_CHECK_SEEDS", "1"))))
@pytest.mark.parametrize(
    "plugin",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.xdist_group(path.name))
        for path in PLUGINS
    ],
)
def test_it_passes_the_checker(check, plugin, seed):
    report = check(plugin, "--seed", seed, status=0)
    assert report["findings"] == []
    assert all(op["cases"] > op["refused"] for op in report["operators"])
