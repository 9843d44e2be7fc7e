"""What comes back: values, tensors, modules and optimizers, in one process."""

import copy
import random
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import waypost
from harness import Job, ckpt
from waypost._arrays import DTYPES


def bits(tensor: torch.Tensor) -> list[int]:
    return tensor.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8).tolist()


def assert_same(got: Any, want: Any) -> None:
    assert type(got) is type(want), (got, want)
    if isinstance(want, torch.Tensor):
        assert (got.dtype, got.shape, bits(got)) == (want.dtype, want.shape, bits(want))
    elif isinstance(want, (np.ndarray, np.generic)):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, (list, tuple)):
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    else:
        assert repr(got) == repr(want)


def save(out: Path, state: Any, step: int = 1) -> None:
    with waypost.CheckpointManager(out, start_over=True) as manager:
        manager.save(step, state)


def test_tensors(out: Path) -> None:
    noise = torch.randint(0, 256, (4, 16), dtype=torch.uint8)
    state = {name: (noise % 2 if name == "BOOL" else noise).clone().view(getattr(torch, dtype)) for name, (dtype, _) in DTYPES.items()}
    grid = torch.randn(4, 6)
    state |= {"0-d": torch.tensor(1.5), "empty": torch.zeros(0, 3), "transposed": grid.T, "strided": grid[1::2, ::3], "grid": grid}
    state |= {"conjugate": torch.randn(3, dtype=torch.complex64).conj(), "numpy": np.arange(6).reshape(2, 3).T, "scalar": np.float32(2)}
    state["tied"] = grid.detach()
    save(out, state)
    step, loaded = waypost.load(out)
    assert_same(loaded, state)
    assert step == 1 and loaded["tied"] is loaded["grid"]

    live = {name: torch.zeros_like(value.view(torch.uint8)).view(value.dtype) for name, value in state.items() if name in DTYPES}
    live |= {name: copy.deepcopy(value) * 0 for name, value in state.items() if name not in DTYPES} | {"strided": torch.zeros(2, 4)[:, ::2]}
    before = dict(live)
    waypost.restore(out, live)
    assert_same([live[name] for name in state], list(state.values()))
    assert all(live[name] is before[name] for name in live if name != "scalar")
    (file,) = Path(ckpt("ls", out)[0]["url"]).glob("*.safetensors")
    assert_same(safetensors.torch.load_file(file)["transposed"], grid.T)

    with pytest.raises(waypost.MismatchError, match="tied in the state"):
        waypost.restore(out, dict.fromkeys(["U8", "I8"], live["U8"]), subset=True, cast=True)


def test_a_tensor_over_2_gib(out: Path) -> None:
    tensor = torch.zeros((1 << 31) + 4096, dtype=torch.uint8)
    marks = [0, (1 << 31) - 1, 1 << 31, -1]
    tensor[marks] = torch.tensor([1, 2, 3, 4], dtype=torch.uint8)
    save(out, [tensor])
    waypost.restore(out, [tensor.fill_(9)])
    assert tensor[marks].tolist() == [1, 2, 3, 4] and np.count_nonzero(tensor.numpy()) == 4
    ckpt("rm", f"{out}@1")


def random_tree(chance: random.Random, depth: int) -> Any:
    keys = [0, "0", "", "a", "a.b", "b", "%", "a@0", "__metadata__", "é\n/", "\udc80", None, 1.5, (1, "x"), b"k", -(2**70)]
    if depth == 0 or chance.random() < 0.3:
        arrays = [torch.randn(chance.randrange(3)), np.full(2, chance.random())]
        return chance.choice([*keys, *arrays * 4, True, 1.0, -0.0, 1e300, float("nan"), float("-inf"), 2**63])
    children = [random_tree(chance, depth - 1) for _ in range(chance.randrange(5))]
    return chance.choice([list, tuple, lambda values: dict(zip(chance.sample(keys, len(values)), values, strict=True))])(children)


def test_any_tree(out: Path) -> None:
    with waypost.CheckpointManager(out, max_to_keep=1) as manager:
        for seed in range(40):
            state = {"tree": random_tree(random.Random(seed), 4), 0: torch.ones(1), "0": torch.zeros(2), "empty": {}}
            manager.save(seed, state)
            assert_same(manager.load()[1], state)
            assert_same(manager.load(state)[1], state)


def test_containers_follow_the_checkpoint(out: Path) -> None:
    saved = {"losses": [1.0, 2.0], "best": torch.ones(2), "queue": [torch.ones(1), torch.ones(2)], "seen": OrderedDict(a=1)}
    save(out, saved)
    losses = []
    live = {"losses": losses, "best": None, "queue": [torch.zeros(1)], "seen": OrderedDict(b=2)}
    waypost.restore(out, live)
    assert_same(live, saved)
    assert live["losses"] is losses


class XLAShardedTensor(torch.Tensor):
    pass


def test_unsupported_values_are_refused_by_key(out: Path) -> None:
    loop: list[Any] = []
    loop.append(loop)
    with waypost.CheckpointManager(out) as manager:
        for value, complaint in [
            (Path("x"), "PosixPath"),
            (torch.eye(2).to_sparse(), "sparse"),
            (torch.zeros(1, device="meta"), "meta"),
            (torch.zeros(1, dtype=torch.complex128), "complex128"),
            (np.array([None]), "object"),
            (torch.zeros(1).as_subclass(XLAShardedTensor), "XLAShardedTensor"),
            (loop, "contains itself"),
        ]:
            with pytest.raises(waypost.UnsupportedError, match=rf"'outer\.inner.*{complaint}"):
                manager.save(1, {"outer": {"inner": value}})
        assert manager.save(1, {}) and manager.all_steps() == [1]


class MasterAdam(torch.optim.Optimizer):
    """Keeps float32 moments for weights of any dtype."""

    def __init__(self, params: Any, lr: float) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.99)})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                moment = self.state[param].setdefault("moment", torch.zeros(param.shape))
                param.sub_(group["lr"] * moment.lerp_(param.grad.float(), 1 - group["betas"][0]))


def job(kind: Callable[..., torch.optim.Optimizer], dtype: torch.dtype, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4)).to(dtype)
    model[3].weight = model[0].weight
    groups = [{"params": [p for p in model.parameters() if p.ndim == ndim], "lr": 0.1 / (ndim + seed)} for ndim in (1, 2)]
    optimizer = kind(groups, lr=0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5 + seed])
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "random": waypost.RandomState()}


def train(state: dict[str, Any], steps: int) -> Any:
    for _ in range(steps):
        state["optimizer"].zero_grad()
        batch = torch.randn(5, 4) * random.random() + np.random.rand()
        state["model"](batch.to(state["model"][0].weight.dtype)).sin().sum().backward()
        state["optimizer"].step()
        state["scheduler"].step()
    slots = [state["optimizer"].state.get(param, {}) for param in state["model"].parameters()]
    groups = torch.optim.Optimizer.state_dict(state["optimizer"])["param_groups"]
    return copy.deepcopy([state["model"].state_dict(), slots, groups, state["scheduler"].state_dict()])


@pytest.mark.parametrize("first", [0, 3])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (torch.optim.AdamW, torch.float32),
        (lambda *a, **k: torch.optim.SGD(*a, **k, momentum=0.9), torch.float32),
        (MasterAdam, torch.bfloat16),
    ],
)
def test_a_resumed_run_equals_a_straight_one(out: Path, kind: Any, dtype: torch.dtype, first: int) -> None:
    straight = job(kind, dtype, 0)
    before = train(straight, first)
    save(out, straight, first)
    assert_same(train(straight, 0), before)
    assert all((param.grad is None) == (first == 0) for param in straight["model"].parameters())
    want = train(straight, 4)
    for stepped in (0, 1):
        resumed = job(kind, dtype, 1)
        train(resumed, stepped)
        assert waypost.restore(out, resumed) == first
        assert_same(train(resumed, 4), want)


def test_optimizer_state_that_is_no_parameters(out: Path) -> None:
    saved, live = job(torch.optim.AdamW, torch.float32, 0), job(torch.optim.AdamW, torch.float32, 1)
    shared = {"k": torch.tensor([3]), "phase": {"count": 2}}
    saved["optimizer"].state.update(shared)
    save(out, saved)
    waypost.restore(out, live)
    assert_same(dict(live["optimizer"].state), shared)


def test_reordered_groups_are_refused(out: Path) -> None:
    model = nn.Linear(2, 2)
    groups = [{"params": [model.weight], "lr": 0.1}, {"params": [model.bias], "lr": 0.5}]
    save(out, {"model": model, "optimizer": torch.optim.SGD(groups)})
    live = {"model": model, "optimizer": torch.optim.SGD(groups[::-1])}
    with pytest.raises(waypost.MismatchError, match="'bias' in group 0 in the state and in group 1"):
        waypost.restore(out, live)
    waypost.restore(out, live, skip=["optimizer.param_groups"])
    assert [group["lr"] for group in live["optimizer"].param_groups] == [0.5, 0.1]


def test_a_conjugate_is_no_tie(out: Path) -> None:
    z = torch.randn(3, dtype=torch.complex64)
    save(out, [z, z.conj(), z.imag, z.conj().imag])
    assert_same(waypost.load(out)[1], [z, z.conj(), z.imag, -z.imag])


def test_names_are_those_without_wrappers(out: Path) -> None:
    def build(wrap: Callable[[nn.Module], nn.Module], order: int) -> dict[str, Any]:
        model = wrap(nn.Sequential(OrderedDict(module=wrap(nn.Linear(2, 3)))))
        return {"model": model, "optimizer": torch.optim.Adam(list(model.parameters())[::order])}

    wrapped, bare = build(lambda module: torch.compile(nn.DataParallel(module), backend="eager"), 1), build(lambda module: module, -1)
    for param in wrapped["model"].parameters():
        param.grad = torch.randn_like(param)
    wrapped["optimizer"].step()
    save(out, wrapped)
    loaded = waypost.load(out)[1]
    assert list(loaded["model"]) == list(loaded["optimizer"]["state"]) == ["module.weight", "module.bias"]
    waypost.restore(out, bare)
    for got, want in zip(bare["model"].parameters(), wrapped["model"].parameters(), strict=True):
        assert_same([got, bare["optimizer"].state[got]], [want, wrapped["optimizer"].state[want]])


@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_convert_from_dcp(out: Path, tmp_path: Path) -> None:
    state = {"model": {"0.weight": torch.randn(2, 3).bfloat16()}, "groups": [{"lr": 0.1, "betas": (0.9, 0.99)}], "epoch": 4}
    dcp.save(state, checkpoint_id=tmp_path / "step-12")
    Job(sys.executable, "-m", "waypost.convert", "dcp", tmp_path / "step-12", out).exits(0)
    assert [(entry["step"], entry["reason"]) for entry in ckpt("ls", out)] == [(12, "import")]
    assert_same(waypost.load(out, state)[1], state)
