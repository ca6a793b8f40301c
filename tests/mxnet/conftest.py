import functools
import platform
import sys

import mxnet_kit
import opdock
import pytest


@pytest.fixture(scope="session")
def mxnet_cache(build):
    if not (build / "host" / "opdock" / "adapters" / "mxnet.so").exists():
        pytest.skip("this build has no MXNet adapter")
    return build / "tests" / "mxnet"


@pytest.fixture(scope="session")
def library(mxnet_cache):
    """The path of a test library, by its name and library version."""
    builds = mxnet_kit.build_all(mxnet_cache)
    return lambda name, version=11: builds[version].result()[name]


@pytest.fixture(scope="session")
def run_in_mxnet(mxnet_cache):
    if sys.version_info >= (3, 12) or platform.machine() != "x86_64":
        pytest.skip("MXNet itself needs x86-64, and a NumPy that stops at Python 3.11")
    return functools.partial(mxnet_kit.run_in_mxnet, mxnet_cache)


@pytest.fixture(params=mxnet_kit.RELEASES, ids="version{}".format)
def version(request):
    return request.param


@pytest.fixture
def sound(library, version):
    return opdock.load(library("sound", version))


@pytest.fixture
def faulty(library):
    return opdock.load(library("faulty"))
