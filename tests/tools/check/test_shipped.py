"""Every plugin and example that the build has must pass the checker, with no warning.

$OPDOCK_CHECK_SEEDS says how many seeds to try; the default is one.
"""

import os


def test_all_that_we_ship_passes(build, examples, check):
    shipped = sorted((build / "host" / "opdock" / "plugins").glob("*.so"))
    taught = sorted(examples.glob("*.so"))
    assert shipped
    assert taught
    for seed in range(int(os.environ.get("OPDOCK_CHECK_SEEDS", "1"))):
        for plugin in shipped + taught:
            report = check(plugin, "--seed", seed, status=0)
            assert report["findings"] == []
            assert all(op["cases"] > op["refused"] for op in report["operators"])
