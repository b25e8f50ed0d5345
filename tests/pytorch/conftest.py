import importlib.util

import pytest


@pytest.fixture(autouse=True)
def fresh_compiler():
    if importlib.util.find_spec("torch"):
        import torch

        torch._dynamo.reset()
        torch.manual_seed(0)
