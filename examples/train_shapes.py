"""Trains a small CNN to tell four noisy shapes apart, to over 95% on new images."""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import turnout as tn

Params = dict[str, tn.Tensor]

SIDE = 12
BATCH = 64
STEPS = 200


def make_images(count: int, random: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """A square, a diamond, a plus or a cross, anywhere in the image, under noise."""
    labels = random.integers(4, size=count)
    centers = random.integers(2, SIDE - 2, size=(2, count, 1, 1))
    down, across = np.abs(np.indices((SIDE, SIDE))[:, None] - centers)
    reach = np.maximum(down, across)
    shapes = np.stack([reach == 2, down + across == 2, down * across == 0, down == across])
    images = shapes[labels, np.arange(count)] & (reach <= 2)
    noisy = images + random.normal(scale=0.2, size=images.shape)
    return noisy[:, None].astype(np.float32), labels


def initialize(random: np.random.Generator, device: str | None) -> Params:
    params = {}
    for name, shape in {"first": (8, 1, 3, 3), "second": (16, 8, 3, 3), "last": (4, 16)}.items():
        weight = random.normal(scale=np.sqrt(2 / np.prod(shape[1:])), size=shape)
        params[f"{name}.weight"] = tn.asarray(weight.astype(np.float32), device=device)
        params[f"{name}.bias"] = tn.asarray(np.zeros(shape[0], np.float32), device=device)
    return params


def predict(params: Params, images: tn.Tensor) -> tn.Tensor:
    x = tn.nn.conv2d(images, params["first.weight"], params["first.bias"], padding=1)
    x = tn.nn.max_pool2d(tn.nn.relu(x), 2)
    x = tn.nn.conv2d(x, params["second.weight"], params["second.bias"], padding=1)
    x = tn.max(tn.nn.relu(x), axis=(2, 3))
    return tn.nn.linear(x, params["last.weight"], params["last.bias"])


def loss(params: Params, images: tn.Tensor, labels: tn.Tensor) -> tn.Tensor:
    return tn.nn.cross_entropy(predict(params, images), labels)


def train(device: str | None) -> float:
    """Returns the accuracy on new images."""
    random = np.random.default_rng(0)
    params = initialize(random, device)
    optimizer = tn.optim.AdamW(lr=1e-2)
    loss_and_grads = tn.jit(tn.value_and_grad(loss))
    for step in range(1, STEPS + 1):
        value, grads = loss_and_grads(params, *make_images(BATCH, random))
        tn.eval(value, grads)
        params = optimizer.step(params, grads)
        if step % 50 == 0:
            print(f"step {step}: loss {value:.4f}")
    images, labels = make_images(1000, random)
    guesses = tn.argmax(predict(params, tn.asarray(images)), axis=1)
    return float(np.mean(guesses.numpy() == labels))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, vulkan or cuda")
    print(f"accuracy: {train(parser.parse_args().device):.1%}")
