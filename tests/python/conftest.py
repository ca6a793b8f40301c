"""Plugins and matrices for the tests of the Python package."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import opdock
import pytest
import scipy.sparse


@pytest.fixture(scope="session")
def sparse():
    return opdock.load("sparse")


@pytest.fixture(scope="session")
def stranger(build):
    return opdock.load(build / "tests" / "python" / "stranger.so")


@pytest.fixture(scope="session")
def relu(examples):
    return opdock.load(examples / "relu.so").relu


@pytest.fixture(scope="session")
def dropout(examples):
    return opdock.load(examples / "dropout.so").dropout


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def matrix(rng):
    """A 6x5 csr_array, with an empty row and an empty column."""
    dense = rng.normal(size=(6, 5)) * (rng.random((6, 5)) < 0.6)
    dense[2] = dense[:, 3] = 0
    return scipy.sparse.csr_array(dense)


@pytest.fixture(scope="session")
def script():
    """Runs Python source in a new interpreter, which must exit cleanly, and gives its output."""

    def run(source, *arguments, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
