"""A cache that is shared, damaged, full or out of reach, and outputs that cannot be written."""

import os
import random
import signal

import numpy as np
import onnx
import pytest
from capped import ROOT, finish, parse, start

import turnout as tn

MODEL = ROOT / "examples" / "digits" / "model.onnx"
SAMPLES = MODEL.with_name("samples.npz")


def classify(output, cache, **caps):
    flags = ["--inputs", SAMPLES, "--output", output, "--device", "cpu"]
    return start("run", MODEL, *flags, cache=cache, **caps)


@pytest.fixture(scope="module")
def expect_right(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    flags = ["--inputs", SAMPLES, "--output", folder / "y.npz", "--reference"]
    finish(start("run", MODEL, *flags, cache=folder))
    expected = np.load(folder / "y.npz")["probabilities"]
    return lambda path: np.testing.assert_allclose(
        np.load(path)["probabilities"], expected, atol=1e-6
    )


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_processes_share_a_cache_and_mend_it(tmp_path, expect_right):
    cache, generator = tmp_path / "cache", random.Random(0)

    def run_together(count):
        for process in [classify(tmp_path / f"{i}.npz", cache) for i in range(count)]:
            assert finish(process) == ""
        for i in range(count):
            expect_right(tmp_path / f"{i}.npz")

    def flipped(content):
        place = generator.randrange(len(content))
        return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]

    run_together(4)
    kernels = {path: path.read_bytes() for path in cache.iterdir() if path.is_file()}
    assert len(kernels) > 2
    assert not list(cache.rglob("*.tmp"))
    contents = list(kernels.values())
    another = dict(zip(contents, contents[1:] + contents[:1], strict=True))
    for damage in (flipped, lambda old: old[: len(old) // 2], lambda old: another.get(old, b"")):
        for path in files_in(cache):
            path.write_bytes(damage(path.read_bytes()))
        run_together(2)
        # New rates may choose some other kernel, so the next damage starts from whole entries.
        assert any(path.read_bytes() == content for path, content in kernels.items())
        for path, content in kernels.items():
            path.write_bytes(content)


def test_a_process_that_dies_while_it_writes_the_cache(tmp_path, expect_right):
    cache = tmp_path / "cache"
    for size in (10, 800):
        dying = classify(tmp_path / "y.npz", cache, file_bytes=size, on_full_file=signal.SIG_DFL)
        finish(dying, -signal.SIGXFSZ)
    assert list(cache.rglob("*.tmp"))
    finish(classify(tmp_path / "y.npz", cache))
    expect_right(tmp_path / "y.npz")


@pytest.mark.parametrize("fault", ["full", "read-only", "no folder"])
def test_a_cache_that_cannot_be_written_costs_one_warning(tmp_path, expect_right, fault):
    cache = tmp_path / "cache"
    if fault == "read-only":
        cache.mkdir(0o555)
        if os.access(cache, os.W_OK):
            pytest.skip("this user may write anywhere")
    elif fault == "no folder":
        cache.touch()
    os.mkfifo(pipe := tmp_path / "pipe.npz")  # which no cap on files reaches
    reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    warnings = finish(classify(pipe, cache, file_bytes=100 if fault == "full" else None))
    (tmp_path / "y.npz").write_bytes(os.read(reading, 1 << 20))
    os.close(reading)
    assert warnings.count("\n") == 1
    assert "kernels are not cached" in warnings
    expect_right(tmp_path / "y.npz")
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("y.npz", ["run", MODEL, "--inputs", SAMPLES, "--device", "cpu", "--output"]),
        ("y.safetensors", ["run", MODEL, "--inputs", SAMPLES, "--device", "cpu", "--output"]),
        ("m.plan", ["compile", MODEL, "--target", "cpu", "-o"]),
        ("m.tir", ["dump", MODEL, "--target", "cpu", "-o"]),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, tmp_path_factory, name, command, killed):
    cache, output = tmp_path_factory.getbasetemp() / "filled cache", tmp_path / name
    finish(start(*command, output, cache=cache))
    old = output.read_bytes()
    caps = {"file_bytes": len(old) // 2, "on_full_file": (signal.SIG_IGN, signal.SIG_DFL)[killed]}
    errors = finish(start(*command, output, cache=cache, **caps), -signal.SIGXFSZ if killed else 1)
    assert output.read_bytes() == old
    if not killed:
        assert f"cannot write '{output}'" in errors
        assert files_in(tmp_path) == [output]


def test_a_new_file_keeps_the_link_and_the_mode_of_the_old(tmp_path):
    real, link = tmp_path / ("w" * 250 + ".npz"), tmp_path / "link.npz"
    real.touch(0o600)
    link.symlink_to(real)
    tn.save_weights(link, {"w": tn.asarray([1.0])})
    assert link.is_symlink()
    assert np.load(real)["w"].tolist() == [1]
    assert real.stat().st_mode & 0o777 == 0o600


def scaling_model(weights):
    model = parse("(float[n] x) => (float[?] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), "w"))
    return model


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external data"])
def test_models_that_differ_in_one_thing_share_no_result(tmp_path, monkeypatch, external):
    monkeypatch.setenv("TURNOUT_CACHE_DIR", str(tmp_path / "cache"))
    path, next_up = tmp_path / "m.onnx", np.nextafter(np.float32(1), np.float32(2))
    loaded = []
    for weights in ([1], [next_up], [0.0], [-0.0], [1, 2, 3], [1, 2, 4], [[1], [2], [4]]):
        for old in tmp_path.glob("m.*"):
            old.unlink()
        where = {"save_as_external_data": external, "location": "m.data", "size_threshold": 0}
        onnx.save(scaling_model(weights), path, **where)
        for file in tmp_path.glob("m.*"):
            os.utime(file, (0, 0))
        loaded.append((tn.load(path, "cpu"), np.float32(weights)))
    x = np.ones(3, np.float32)
    for model, weights in loaded:
        found = model.run({"x": x})["y"].numpy()
        assert (found.shape, found.tobytes()) == ((x * weights).shape, (x * weights).tobytes())
