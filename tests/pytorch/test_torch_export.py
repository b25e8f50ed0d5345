import io
import json
import pathlib
import subprocess
import zipfile

import numpy as np
import pytest
from torch_support import close, torch

import turnout as tn

nn, Dim = torch.nn, torch.export.Dim


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 16)
        self.block = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        self.head = nn.Linear(16, 3)
        self.register_buffer("shift", torch.randn(3), persistent=False)

    def forward(self, tokens, scale=2):
        hidden = self.block(self.embedding(tokens))
        return {"logits": self.head(hidden.mean(1)) * scale + self.shift, "hidden": hidden}


@pytest.fixture(scope="module")
def classifier():
    module = Classifier().eval()
    sizes = {0: Dim("batch"), 1: Dim("length", max=64)}
    example = torch.zeros(2, 5, dtype=torch.int64)
    return module, torch.export.export(module, (example, 2), dynamic_shapes=(sizes, None))


def saved(program, folder):
    torch.export.save(program, folder / "program.pt2")
    return folder / "program.pt2"


def results(model, **inputs):
    return {name: torch.from_dlpack(x) for name, x in model.run(inputs).items()}


@pytest.mark.parametrize("is_file", [False, True])
def test_a_program_serves_all_its_sizes(classifier, is_file, tmp_path):
    module, program = classifier
    model = tn.load(saved(program, tmp_path) if is_file else program, "cpu")
    assert [(port.name, port.shape) for port in model.inputs] == [
        ("tokens", ("tokens_0", "tokens_1"))
    ]
    for shape in ((1, 1), (3, 64)):
        tokens = torch.randint(20, shape)
        close(results(model, tokens=tokens), module(tokens), 1e-4)
    with pytest.raises(ValueError, match="tokens_1"):
        model.run({"tokens": np.zeros((1, 65), np.int64)})


def test_a_plan_runs_without_pytorch_and_names_its_nodes_after_modules(classifier, tmp_path):
    module, program = classifier
    plan, tokens = tmp_path / "classifier.plan", torch.randint(20, (2, 7))
    tn.compile(program, plan, targets="cpu", dims={"tokens_0": (1, 4)})
    np.savez(tmp_path / "in.npz", tokens=tokens.numpy())
    programs = pathlib.Path(tn.__file__).parents[2]
    files = ["--inputs", tmp_path / "in.npz", "--output", tmp_path / "out.npz"]
    subprocess.run([programs / "turnout-run", plan, *files], check=True)
    close(torch.from_numpy(np.load(tmp_path / "out.npz")["logits"]), module(tokens)["logits"], 1e-4)
    explained = subprocess.check_output([programs / "turnout", "explain", plan], text=True)
    assert "block.linear1" in explained and "block.self_attn" in explained
    with pytest.raises(ValueError, match="from 1 to 64"):
        tn.compile(program, plan, dims={"tokens_1": 100})


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, size=Dim.AUTO):
    return torch.export.export(Function(function), (torch.ones(8),), dynamic_shapes=({0: size},))


@pytest.mark.parametrize("is_file", [False, True])
def test_a_branch_that_the_exporter_took_is_checked(is_file, tmp_path):
    program = exported(lambda x: x * 2 if x.shape[0] % 2 == 0 and x.shape[0] != 6 else x)
    model = tn.load(saved(program, tmp_path) if is_file else program, "cpu")
    assert results(model, x=torch.ones(4))["output"].tolist() == [2] * 4
    for size in (5, 6):
        with pytest.raises(tn.Error, match="exported only for"):
            model.run({"x": torch.ones(size)})


def test_a_derived_size_and_a_condition():
    def function(x):
        pairs = x.view(-1, 2)
        return torch.cond(x.sum() > 0, lambda y: y.sum(1) * 2, lambda y: y.amax(1), (pairs,))

    model = tn.load(exported(function, 2 * Dim("half", min=2)), "cpu")
    for x in (torch.arange(6.0), -torch.arange(10.0)):
        close(results(model, x=x)["output"], function(x))
    with pytest.raises(tn.Error):
        model.run({"x": torch.ones(7)})


def test_a_buffer_that_changes_is_state():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    program = torch.export.export(Counter(), (torch.ones(2),))
    session = tn.load(program, "cpu", state={"total": "total.next"}).session()
    doubled = [session.run({"x": [1.0, 2.0]})["output"].tolist() for _ in range(2)]
    assert doubled == [[2, 4], [4, 8]]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("target", [{"scale_factor": 2}, {"size": (7, 12)}])
def test_resizing(mode, target):
    module = nn.Sequential(nn.Conv2d(3, 8, 1), nn.Upsample(mode=mode, **target), nn.Conv2d(8, 2, 3))
    x = torch.randn(2, 3, 5, 6)
    close(results(tn.load(torch.export.export(module, (x,))), input=x)["output"], module(x))


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (torch.linalg.inv, "linalg.inv: a matrix is singular"),
        (lambda a: torch.linalg.solve(a, a[0] + 1), "linalg.solve: a matrix is singular"),
        (torch.linalg.cholesky, "linalg.cholesky: a matrix is not positive definite"),
        (lambda a: torch._assert_async((a < 1).all(), "not below 1") or a.atanh(), "not below 1"),
    ],
)
def test_a_check_of_data_is_kept(function, complaint):
    class Checked(nn.Module):
        def forward(self, a):
            return function(a)

    good = torch.eye(3) / 2 + 0.125
    model = tn.load(torch.export.export(Checked(), (good,)))
    assert [port.name for port in model.outputs] == ["output"]
    close(results(model, a=good)["output"], function(good))
    with pytest.raises(tn.Error, match=complaint):
        results(model, a=torch.full((3, 3), 4.0))


def test_a_missing_operator_is_named():
    with pytest.raises(tn.Error, match=r"aten\.nonzero.*without PyTorch"):
        tn.load(exported(torch.nonzero))


def rewritten(path, change):
    with zipfile.ZipFile(path) as file:
        members = {name.partition("/")[2]: file.read(name) for name in file.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(f"program/{name}", content)
    return path


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def pickled(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def with_pickled_weight(value):
    def change(members):
        config = json.loads(members["data/weights/model_weights_config.json"])
        entry = config["config"]["head.bias"]
        entry["use_pickle"] = True
        members[f"data/weights/{entry['path_name']}"] = pickled(value)
        members["data/weights/model_weights_config.json"] = json.dumps(config)

    return change


def in_graph(old, new):
    def change(members):
        text = members["models/model.json"].decode()
        assert old in text
        members["models/model.json"] = text.replace(old, new)

    return change


@pytest.mark.parametrize("part", ["pickle", "formula", "name", "operator", "guard", "truncated"])
def test_a_file_runs_no_code(classifier, part, tmp_path):
    mark = tmp_path / "mark"
    code = f"open('{mark}', 'w')"
    change = {
        "pickle": with_pickled_weight(Touches(mark)),
        "formula": in_graph('"expr_str": "', f'"expr_str": "{code} and '),
        "name": in_graph('"tokens"', f'"tokens={code}"'),
        "operator": in_graph("torch.ops.aten.mean.dim", "torch.save"),
        "guard": in_graph('"guards_code": [', f'"x": 0, "guards_code": ["{code}.size()"], "y": ['),
        "truncated": lambda members: members.update({"data/weights/weight_0": b"1234"}),
    }[part]
    with pytest.raises(tn.Error, match=r"program\.pt2|cannot check"):
        tn.load(rewritten(saved(classifier[1], tmp_path), change), "cpu")
    assert not mark.exists()


def test_a_pickled_tensor_is_read_and_the_examples_are_not(classifier, tmp_path):
    module, program = classifier

    def change(members):
        with_pickled_weight(module.head.bias.detach() + 1)(members)
        members["data/sample_inputs/model.pt"] = pickled(Touches(tmp_path / "mark"))

    model = tn.load(rewritten(saved(program, tmp_path), change), "cpu")
    tokens = torch.randint(20, (2, 3))
    close(results(model, tokens=tokens)["logits"], module(tokens)["logits"] + 2, 1e-4)
    assert not (tmp_path / "mark").exists()
