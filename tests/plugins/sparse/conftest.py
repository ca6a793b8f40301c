import numpy as np
import pytest
from sparse_cases import STYPES


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(params=STYPES)
def stype(request):
    return request.param


@pytest.fixture(params=STYPES)
def other_stype(request):
    return request.param


@pytest.fixture(params=[0, 1])
def dim(request):
    return request.param
