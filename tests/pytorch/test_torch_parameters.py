"""In inference a plan holds the parameters, and must never be behind them."""

import gc
import weakref

import numpy as np
import pytest
from torch_support import DEVICE, close, compiled, randn, torch, watch_plans

nn = torch.nn


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).to(DEVICE).eval()


def step(module, **kind):
    module[0].weight.grad = torch.ones_like(module[0].weight)
    torch.optim.SGD([module[0].weight], lr=0.5, **kind).step()


CHANGES = {
    "in place": lambda module: module[0].weight.add_(1),
    "through data": lambda module: module[0].weight.data[0].mul_(3),
    "new data": lambda module: setattr(module[0].weight, "data", randn(4, 4)),
    "new parameter": lambda module: setattr(module[0], "bias", nn.Parameter(randn(4))),
    "buffer": lambda module: module[1].running_mean.data.add_(1),
    "state": lambda module: module.load_state_dict(network().state_dict()),
    "optimizer": step,
    "optimizer of lists": lambda module: step(module, foreach=True),
    "fused optimizer": lambda module: step(module, fused=True),
    "lists of data": lambda module: torch._foreach_mul_([module[0].weight.data], 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_and_a_frequent_one_stops_the_packing(change, monkeypatch):
    plans, module, x = watch_plans(monkeypatch), network(), randn(3, 4)
    ours = compiled(module)
    for _ in range(6):
        close(ours(x), module(x))
        close(ours(x), module(x))
        CHANGES[change](module)
    if DEVICE == "cpu":
        assert plans[:2] == [6, 6] and len(plans) == 3 and plans[2] < 6
    else:
        assert plans == [0]


def test_one_plan_packing_again_does_not_hide_the_change_from_another():
    module, x = network(), randn(3, 4)
    first, second = compiled(lambda x: module(x) + 1), compiled(lambda x: module(x) + 2)
    for _ in range(2):
        close((first(x), second(x)), (module(x) + 1, module(x) + 2))
        module[0].weight.data.mul_(2)


def test_modules_that_share_a_graph_keep_their_own_parameters(monkeypatch):
    plans, modules, x = watch_plans(monkeypatch), [network() for _ in range(3)], randn(3, 4)
    for module in modules * 2:
        close(compiled(module)(x), module(x))
    assert plans == ([6] * 3 if DEVICE == "cpu" else [0])


@pytest.mark.skipif(DEVICE != "cpu", reason="NumPy shares only host memory")
@pytest.mark.parametrize("is_numpys", [False, True])
def test_memory_that_numpy_shares_is_read_in_place(is_numpys):
    module, x = network(), randn(3, 4)
    if is_numpys:
        array = np.ones((4, 4), np.float32)
        module[0].weight.data = torch.from_numpy(array)
    else:
        array = module[0].weight.detach().numpy()
    ours = compiled(module)
    for _ in range(2):
        close(ours(x), module(x))
        array += 1


def test_packing_can_be_turned_off_and_leaves_the_memory_where_it_was(monkeypatch):
    plans, module, x = watch_plans(monkeypatch), network(), randn(3, 4)
    address = module[0].weight.data_ptr()
    for packs in (True, False):
        torch._dynamo.reset()
        close(compiled(module, {"pack_parameters": packs})(x), module(x))
    assert plans == [6 * (DEVICE == "cpu"), 0] and module[0].weight.data_ptr() == address


@pytest.mark.skipif(DEVICE != "cpu", reason="only CPU tensors are packed")
def test_a_plan_goes_with_its_parameters(monkeypatch):
    from turnout.torch import _plan

    plans, run = [], _plan.Plan.run
    monkeypatch.setattr(_plan.Plan, "run", lambda self, *a: plans.append(self) or run(self, *a))
    function = compiled(lambda weight, x: x @ weight)
    weight = nn.Parameter(randn(4, 4))
    function(weight, randn(3, 4))
    storage = weakref.ref(weight.untyped_storage())
    del weight
    gc.collect()
    assert storage() is None and not hasattr(plans[0], "_runner")
