import pathlib
import re

import pytest
import torch_support  # noqa: F401

ROOT = pathlib.Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_examples_that_need_pytorch_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marked = r"<!-- not run: needs PyTorch, so .*? -->\n```python\n(.*?)```"
    examples = re.findall(marked, (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
