"""What the tests of torch's compilers and transforms share."""

import pytest


@pytest.fixture
def compiler():
    from torch_kit import Compiler, torch

    torch.compiler.reset()
    torch.manual_seed(0)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.10"):
        yield Compiler()
