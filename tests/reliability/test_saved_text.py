"""Text graphs and contracts as editors save them."""

import json
import os
import subprocess

import numpy as np
import pytest
from capped import ROOT, TURNOUT, finish, start

GRAPH = """# Größe in µm
turnout 1
symbol größe from 2 to 9
graph {
  %entrée = input() : f32[größe]  # named by its value
  %重み = constant() {value = f32[1] (3)}
  %all = broadcast(%重み) : f32[größe]
  %y = multiply(%entrée, %all) "mise à l'échelle"
  output %y "résultat"
}
"""

FORMS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("  ", "\t").replace(" = ", "\t=\t").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "all": lambda text: text.replace(" = ", "\t= ").replace("\n", " \r\n").encode("utf-8-sig"),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my modèles").mkdir()
    return tmp_path / "my modèles"


@pytest.mark.parametrize("form", FORMS)
def test_text_graph(folder, tmp_path_factory, form):
    (folder / "a b.tir").write_bytes(FORMS[form](GRAPH))
    np.savez(folder / "in put.npz", entrée=np.float32([1, 10]))
    flags = ["--inputs", folder / "in put.npz", "--output", folder / "y.npz", "--device", "cpu"]
    finish(start("run", folder / "a b.tir", *flags, cache=tmp_path_factory.getbasetemp() / "text"))
    assert np.load(folder / "y.npz")["résultat"].tolist() == [3, 30]


@pytest.mark.parametrize("form", FORMS)
def test_contract(folder, form):
    def listed(content):
        (folder / "my kernels.toml").write_bytes(content)
        command = [TURNOUT, "contracts", "--contracts", folder, "--json"]
        settings = os.environ | {"TURNOUT_CACHE_DIR": str(folder / "cache")}
        return json.loads(subprocess.check_output(command, env=settings))

    text = "# für später\n" + (ROOT / "contracts" / "cpu.toml").read_text()
    text = text.replace('name = "cpu.', 'name = "büro.')
    clean = listed(text.encode())
    assert "büro." in json.dumps(clean, ensure_ascii=False)
    assert listed(FORMS[form](text)) == clean


@pytest.mark.parametrize("name", ["m.tir", "k.toml"])
def test_utf16_is_named(folder, name):
    (folder / "m.tir").write_text(GRAPH)
    (folder / name).write_bytes(GRAPH.encode("utf-16"))
    errors = finish(start("explain", folder / "m.tir", "--contracts", folder, cache=folder), 1)
    assert "UTF-8" in errors.upper()
