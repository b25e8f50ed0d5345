from examples import train_shapes


def test_reaches_the_stated_accuracy():
    assert train_shapes.train(device=None) >= 0.95
