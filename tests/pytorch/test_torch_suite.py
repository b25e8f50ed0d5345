"""A sample of PyTorch's own tests of its operators. `./dev torch-suite` runs them all."""

import pytest
import torch_support  # noqa: F401

pytest.importorskip("expecttest")
pytest.importorskip("hypothesis")

from tools import torch_suite

ENTRIES, GAPS = torch_suite.entries(), torch_suite.known_gaps()
# One or more from each family of lowerings, and of decompositions.
CHOSEN = """
    arange as_strided cdist cumsum div.floor_rounding fft.irfft2 grid_sampler_2d index_add
    linalg.solve median nn.functional.avg_pool2d nn.functional.conv_transpose2d
    nn.functional.embedding_bag nn.functional.group_norm nn.functional.max_pool2d
    nn.functional.pad.reflect normal scatter_reduce.mean special.zeta var_mean
    addbmm cummax diagonal_scatter fmod kthvalue linalg.det linalg.pinv linalg.qr lu_unpack
    masked_scatter mode nn.functional.adaptive_max_pool2d nn.functional.batch_norm
    nn.functional.cross_entropy nn.functional.interpolate.bicubic nn.functional.layer_norm put
    searchsorted slice_scatter special.i1 special.legendre_polynomial_p special.ndtri topk unfold
""".split()
MOST_GAPS = 56  # it may only fall


@pytest.mark.parametrize("name", CHOSEN)
def test_an_entry_passes(name):
    verdict, detail = torch_suite.verdict(ENTRIES[name], count=2)
    assert verdict == torch_suite.PASSES, detail


def test_the_list_of_gaps_only_shrinks():
    assert len(GAPS) <= MOST_GAPS


def test_the_suite_sees_a_wrong_value_and_a_fallback(monkeypatch):
    from turnout.torch.lowerings import LOWERINGS

    cosine = torch_suite.torch.ops.aten.cos.default  # only the gradient of the sine needs it
    monkeypatch.setitem(LOWERINGS, cosine, lambda out, x: x)
    assert torch_suite.verdict(ENTRIES["sin"], count=9)[0] == torch_suite.WRONG
    monkeypatch.delitem(LOWERINGS, cosine)
    assert torch_suite.verdict(ENTRIES["sin"], count=9)[0] == torch_suite.FALLS_BACK
