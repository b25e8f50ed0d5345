"""A file in the wrong place is named, and a checkpoint in several files loads."""

import gzip
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest

import turnout as tn

ROOT = Path(__file__).resolve().parents[2]
TURNOUT = os.environ.get("TURNOUT", str(ROOT / "build" / "turnout"))
MODEL = ROOT / "examples/digits/model.onnx"
PLAN = ROOT / "tests/tools/stored/version1.plan"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
WEIGHTS = {f"w{i}": np.full((2, 8), i, np.float32) for i in range(5)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("checkpoint/data.pkl", b"\x80\x02}.")


def sample(extension):
    return lambda path: shutil.copy(ROOT / f"tests/fuzz/taken/sample.{extension}", path)


# By the name in a message: the extension under which it is right, and how to write one.
KINDS = {
    "a Git LFS pointer": ("", lambda path: path.write_text(POINTER)),
    "a gzip file": ("", lambda path: path.write_bytes(gzip.compress(MODEL.read_bytes()))),
    "a PyTorch file": ("", write_checkpoint),
    "an npy file": ("npy", sample("npy")),
    "an npz or zip archive": ("npz", sample("npz")),
    "a GGUF file": ("gguf", sample("gguf")),
    "a safetensors file": ("safetensors", sample("safetensors")),
    "a Turnout plan": ("plan", lambda path: shutil.copy(PLAN, path)),
    "an ONNX model": ("onnx", lambda path: shutil.copy(MODEL, path)),
}


def as_one_input(path):
    done = subprocess.run(
        [TURNOUT, "run", MODEL, "--input", f"image={path}"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    return done.stderr


def error_of(read):
    def message(path):
        with pytest.raises(tn.Error) as raised:
            read(path)
        return str(raised.value)

    return message


READERS = [
    *[(extension, error_of(tn.load)) for extension in ("onnx", "tir", "plan")],
    *[
        (extension, error_of(read))
        for extension in ("npz", "safetensors", "gguf", "index.json")
        for read in (tn.load_weights, tn.load_metadata)
    ],
    ("npy", as_one_input),
    ("pb", as_one_input),
    ("toml", error_of(lambda path: tn.load(MODEL, "cpu", contracts=[path.parent]))),
]


@pytest.mark.parametrize("kind", KINDS)
def test_each_reader_names_it(kind):
    right, write = KINDS[kind]
    for extension, message_of in READERS:
        path = Path(f"file.{extension}")
        write(path)
        if extension != right:
            assert re.search(f"{path}': it is {kind}, not ", message_of(path)), extension


def test_a_pointer_is_not_taken_for_external_data():
    model = onnx.load(MODEL)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    Path("m.data").write_text(POINTER)
    with pytest.raises(tn.Error, match=r"m\.data': it is a Git LFS pointer"):
        tn.load("m.onnx", "cpu")


def assert_all_weights(found):
    assert {name: each.numpy().tolist() for name, each in found.items()} == {
        name: each.tolist() for name, each in WEIGHTS.items()
    }


def write_shards(**changes):
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(WEIGHTS)}
    for shard in set(places.values()):
        tn.save_weights(shard, {name: WEIGHTS[name] for name in places if places[name] == shard})
    index = Path("model.safetensors.INDEX.json")
    index.write_text(json.dumps({"metadata": {"total_size": 320}, "weight_map": places | changes}))
    return index


@pytest.mark.parametrize("mmap", [False, True])
def test_shards(mmap):
    assert_all_weights(tn.load_weights(write_shards(), mmap=mmap))
    assert tn.load_metadata(write_shards()) == {"total_size": 320}


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("part-1.safetensors", "tensor 'w0' is not in 'part-1.safetensors'"),
        ("part-2.safetensors", "part-2.safetensors': No such file"),
        ("../part-0.safetensors", "a file in the index's folder"),
        (7, "a file in the index's folder"),
    ],
)
def test_a_wrong_index(place, cause):
    with pytest.raises(tn.Error, match=cause):
        tn.load_weights(write_shards(w0=place))


def write_parts():
    writer = gguf.GGUFWriter("model.gguf", "test", split_max_tensors=2)
    writer.add_array("long", ["a header of more than a megabyte"] * 50_000)
    for name, array in WEIGHTS.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return [Path(f"model-0000{i}-of-00003.gguf") for i in (1, 2, 3)]


def test_any_part_of_a_split_gguf_gives_the_whole():
    for part in write_parts():
        assert_all_weights(tn.load_weights(part))
        assert len(tn.load_metadata(part)["long"]) == 50_000


def test_parts_that_do_not_go_together():
    first, second, third = write_parts()
    with pytest.raises(tn.Error, match=r"only if its name ends in -00001-of-00003\.gguf"):
        tn.load_weights(shutil.copy(first, "renamed.gguf"))
    third.unlink()
    with pytest.raises(tn.Error, match=f"{third}': No such file"):
        tn.load_weights(first)
    shutil.copy(second, third)
    with pytest.raises(tn.Error, match=f"{third}': it is one of 3 parts"):
        tn.load_weights(first)
