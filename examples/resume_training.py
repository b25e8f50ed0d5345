"""A whole training step under `jit`, and a run that resumes from a file bit for bit.

The step draws a batch, applies dropout, clips the gradient and follows a schedule.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import turnout as tn

STEPS = 200


class Run:
    """Learns which quadrant a point lies in."""

    def __init__(self, device: str | None = None) -> None:
        self.rng = tn.random.default_rng(0)
        self.params = [
            {
                "weight": self.rng.normal(0, inputs**-0.5, (outputs, inputs), device=device),
                "bias": tn.zeros(outputs, device=device),
            }
            for inputs, outputs in [(2, 32), (32, 4)]
        ]
        self.optimizer = tn.optim.AdamW(tn.optim.warmup_cosine_decay_schedule(0, 0.05, 20, STEPS))
        self.state = self.optimizer.init(self.params)
        self.step = tn.jit(self.one_step)

    def loss(self, params: Any) -> tn.Tensor:
        points = self.rng.normal(0, 1, (128, 2))
        labels = (points[:, 0] > 0) * 2 + (points[:, 1] > 0)
        hidden = tn.nn.relu(tn.nn.linear(points, **params[0]))
        hidden = tn.nn.dropout(hidden, 0.1, generator=self.rng)
        return tn.nn.cross_entropy(tn.nn.linear(hidden, **params[1]), labels)

    def one_step(self, params: Any, state: Any) -> tuple[Any, Any, tn.Tensor]:
        loss, grads = tn.value_and_grad(self.loss)(params)
        grads = tn.optim.clip_by_global_norm(grads, 1.0)
        return *self.optimizer.update(params, grads, state), loss

    def train(self, steps: int) -> float:
        for _ in range(steps):
            self.params, self.state, loss = self.step(self.params, self.state)
            tn.eval(self.params, self.state, loss)
        return float(loss)

    def everything(self) -> dict[str, Any]:
        return {"params": self.params, "state": self.state, "rng": self.rng.state}

    def save(self, path: Path) -> None:
        tn.save_weights(path, self.everything())

    def load(self, path: Path) -> None:
        saved = tn.load_weights(path, like=self.everything())
        self.params, self.state, self.rng.state = saved["params"], saved["state"], saved["rng"]


def compare(path: Path, device: str | None = None) -> tuple[float, bool]:
    """The last loss, and whether a run that was resumed half-way ends with the same bits."""
    whole, resumed = Run(device), Run(device)
    whole.train(STEPS // 2)
    whole.save(path)
    loss = whole.train(STEPS // 2)
    resumed.load(path)
    resumed.train(STEPS // 2)
    same = tn.tree.map(lambda a, b: a.tobytes() == b.tobytes(), whole.params, resumed.params)
    return loss, all(tn.tree.leaves(same))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    with tempfile.TemporaryDirectory() as folder:
        loss, is_same = compare(Path(folder, "run.safetensors"), parser.parse_args().device)
    print(f"loss {loss:.3f}; the resumed run is {'the same' if is_same else 'different'}")
