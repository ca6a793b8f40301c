"""The graph plugin, and a way to call it that serves every device."""

import numpy as np
import opdock
import pytest


@pytest.fixture(scope="session")
def plugin():
    return opdock.load("graph")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def call(plugin):
    """call(op, edges, *arrays, **attrs) gives the output, and a pullback to the float arrays."""

    def run(name, edges, *arrays, **attrs):
        out, pullback = getattr(plugin, name).vjp(edges.graph(), *arrays, **attrs)
        return out, lambda gradient: [each for each in pullback(gradient) if each is not None]

    return run
