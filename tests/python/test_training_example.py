import pytest

from examples import train_shapes, train_transformer


@pytest.mark.parametrize("example", [train_shapes, train_transformer])
def test_reaches_the_stated_accuracy(example):
    assert example.train(device=None) >= 0.95
