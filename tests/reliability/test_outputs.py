"""Where an output goes, and what it may never replace."""

import io
import os
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from capped import TURNOUT, parse

import turnout as tn

RUNNER = str(Path(TURNOUT).with_name("turnout-run"))
RUN = [TURNOUT, "run", "m.onnx", "--device", "cpu", "--inputs", "in.npz", "--output"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("(float[3] x) => (float[3] y) { y = Mul(x, w) }")
    for name in ("w", "unused"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), name))
    external = {"save_as_external_data": True, "all_tensors_to_one_file": False}
    onnx.save(model, "m.onnx", size_threshold=0, **external)
    np.savez("in.npz", x=np.float32([2, 2, 2]))
    Path("m.tir").write_text("turnout 1 graph { %x = input() : f32[3] %y = exp(%x) output %y }")
    shutil.copytree(Path(TURNOUT).with_name("example-kernels"), "kernels")


def refused(command, victim):
    before = Path(victim).read_bytes()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, Path(victim).read_bytes()) == (1, before), done.stderr
    assert "would replace" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx --inputs in.npz --output",
        "dump m.onnx -o",
        "compile m.onnx -o",
        "profile m.onnx --seconds 0 --trace",
    ],
)
def test_no_command_replaces_what_it_reads(command):
    name, *words = command.split()
    Path("soft").symlink_to("w")
    os.link("m.onnx", "hard")
    library = next(Path("kernels").glob("*.so"))
    for victim in ("m.onnx", "w", "unused", "soft", "hard", "kernels/cpu.toml", library):
        flags = ["--device", "cpu", "--contracts", "kernels"]
        refused([TURNOUT, name, *flags, *words, victim], victim)


def test_nor_a_plan_or_a_text_graph():
    tn.compile("m.tir", "m.plan", targets="cpu")
    refused([RUNNER, "m.plan", "--inputs", "in.npz", "--output", "./m.plan"], "m.plan")
    refused([TURNOUT, "dump", "m.plan", "-o", "m.plan"], "m.plan")
    stages = ["--target", "cpu", "--after", "all", "-o", "."]
    shutil.copy("m.tir", "00-import.tir")
    refused([TURNOUT, "dump", "00-import.tir", *stages], "00-import.tir")


def test_only_arrays_replace_the_inputs():
    refused([TURNOUT, "dump", "m.onnx", "--inputs", "in.npz", "-o", "in.npz"], "in.npz")
    tn.save_weights("shard.safetensors", tn.load_weights("in.npz"))
    Path("all.index.json").write_text('{"weight_map": {"x": "shard.safetensors"}}')
    refused([*RUN[:6], "all.index.json", "--output", "shard.safetensors"], "shard.safetensors")
    subprocess.run([*RUN, "in.npz"], check=True)
    assert np.load("in.npz")["y"].tolist() == [2, 4, 6]


def test_compile_in_a_program_spares_them_too():
    tn.save_weights("w.safetensors", {"w": tn.ones(3)})
    weight = tn.load_weights("w.safetensors")["w"]
    for source, victim, options in [
        ("m.onnx", "w", {}),
        ("m.onnx", "kernels/cpu.toml", {"contracts": ["kernels"]}),
        (tn.exp, "kernels/cpu.toml", {"contracts": ["kernels"], "inputs": {"x": weight}}),
        (lambda x: x * weight, "w.safetensors", {"inputs": {"x": weight}}),
    ]:
        before = Path(victim).read_bytes()
        with pytest.raises(tn.Error, match="would replace"):
            tn.compile(source, victim, targets="cpu", **options)
        assert Path(victim).read_bytes() == before


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
@pytest.mark.parametrize("mode", ["ab", "r+b"])
def test_standard_output_goes_on_where_it_is(name, mode):
    Path("link").symlink_to("/dev/stdout")
    Path("log").write_bytes(b"before")
    with open("log", mode, buffering=0) as log:
        log.seek(0, os.SEEK_END)
        subprocess.run([*RUN, name], stdout=log, check=True)
        log.write(b"after")
    content = Path("log").read_bytes()
    assert (content[:6], content[-5:]) == (b"before", b"after")
    assert np.load(io.BytesIO(content[6:-5]))["y"].tolist() == [2, 4, 6]


def test_a_socket_and_a_device_are_written_to():
    near, far = socket.socketpair()
    with near, far:
        subprocess.run([*RUN, "/dev/stdout"], stdout=far, check=True)
        assert np.load(io.BytesIO(near.recv(1 << 16)))["y"].tolist() == [2, 4, 6]
    with pytest.raises(tn.Error, match="No space left"):
        tn.save_weights("/dev/full", {"x": tn.ones(1)})


def test_links_lead_to_a_file_that_is_not_there_yet():
    Path("sub").mkdir()
    Path("sub/second").symlink_to("../final.npz")
    Path("first.npz").symlink_to("sub/second")
    tn.save_weights("first.npz", {"x": tn.ones(1)})
    assert Path("first.npz").is_symlink()
    assert Path("sub/second").is_symlink()
    assert np.load("final.npz")["x"] == 1


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("nowhere/x.npz", "No such file or directory"),
        ("astray.npz", "No such file or directory"),
        ("m.onnx/x.npz", "Not a directory"),
        ("kernels", "Is a directory"),
        ("ring.npz", "Too many levels of symbolic links"),
    ],
)
def test_a_failed_write_names_its_cause(path, cause):
    Path("astray.npz").symlink_to("nowhere/x.npz")
    Path("ring.npz").symlink_to("ring.npz")
    with pytest.raises(tn.Error, match=f"cannot write '{path}': {cause}"):
        tn.save_weights(path, {"x": tn.ones(1)})


def test_the_commands_take_mmap():
    subprocess.run([TURNOUT, "compile", "m.onnx", "--mmap", "-o", "m.plan"], check=True)
    subprocess.run([RUNNER, "m.plan", "--mmap", *RUN[5:], "out.npz"], check=True)
    assert np.load("out.npz")["y"].tolist() == [2, 4, 6]
    refused([*RUN, "w", "--mmap"], "w")


def test_npy_holds_one_array():
    subprocess.run([*RUN, "y.NPY"], check=True)
    assert np.load("y.NPY").tolist() == [2, 4, 6]
    with pytest.raises(tn.Error, match="holds one array, not 2"):
        tn.save_weights("two.npy", {"a": tn.ones(1), "b": tn.ones(1)})
    assert not Path("two.npy").exists()


def test_extensions_in_upper_case():
    Path("x.PB").write_bytes(onnx.numpy_helper.from_array(np.ones(3, "f")).SerializeToString())
    subprocess.run([*RUN[:5], "--input", "x=x.PB", "--output", "y.SafeTensors"], check=True)
    assert tn.load_weights("y.SafeTensors")["y"].numpy().tolist() == [1, 2, 3]
    subprocess.run([TURNOUT, "dump", "m.onnx", "--target", "cpu", "-o", "m.DOT"], check=True)
    assert Path("m.DOT").read_text().startswith("digraph")
    Path("kernels/cpu.toml").rename("kernels/CPU.Toml")
    assert b"example.softmax" in subprocess.check_output(
        [TURNOUT, "contracts", "--contracts", "kernels"]
    )
