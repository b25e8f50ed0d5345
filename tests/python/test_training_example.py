import pytest

from examples import (
    gaussian_process,
    resume_training,
    straight_through,
    train_shapes,
    train_transformer,
)


@pytest.mark.parametrize("example", [train_shapes, train_transformer])
def test_reaches_the_stated_accuracy(example):
    assert example.train(device=None) >= 0.95


def test_a_gaussian_process_finds_its_noise():
    noise, error = gaussian_process.fit()
    assert noise == pytest.approx(gaussian_process.NOISE, rel=0.2)
    assert error < gaussian_process.NOISE / 2


def test_only_a_straight_through_estimator_moves_rounded_weights(device):
    assert straight_through.train(straight_through.quantize, device) < 0.3
    assert straight_through.train(straight_through.by_stop_gradient, device) == 1
    assert straight_through.train(straight_through.by_rule, device) == 1


def test_a_run_resumes_bit_for_bit(device, tmp_path):
    loss, is_same = resume_training.compare(tmp_path / "run.safetensors", device)
    assert loss < 0.2
    assert is_same
