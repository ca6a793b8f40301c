import contextlib

import mxnet_kit
import opdock
import pytest


@contextlib.contextmanager
def skip_if_unavailable():
    try:
        yield
    except mxnet_kit.Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def mxnet_cache(build):
    if not (build / "host" / "opdock" / "adapters" / "mxnet.so").exists():
        pytest.skip("this build has no MXNet adapter")
    return build / "tests" / "mxnet"


@pytest.fixture(scope="session")
def library(mxnet_cache):
    """The path of a test library, by its name and library version."""
    with skip_if_unavailable():
        builds = mxnet_kit.build_all(mxnet_cache)

    def path(name, version=11):
        with skip_if_unavailable():
            return builds[version].result()[name]

    return path


@pytest.fixture(scope="session")
def run_in_mxnet(mxnet_cache):
    def run(*arguments):
        with skip_if_unavailable():
            return mxnet_kit.run_in_mxnet(mxnet_cache, *arguments)

    return run


@pytest.fixture(params=mxnet_kit.RELEASES, ids="version{}".format)
def version(request):
    return request.param


@pytest.fixture
def sound(library, version):
    return opdock.load(library("sound", version))


@pytest.fixture
def faulty(library):
    return opdock.load(library("faulty"))
