"""Optimizers and modules that have their own ideas about state_dict and load_state_dict."""

from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn

import waypost
from test_state import MasterAdam, assert_same, job, save, train


def test_an_optimizer_s_hooks_run(out: Path) -> None:
    heard = []

    def hooked(seed: int) -> dict[str, Any]:
        state = job(MasterAdam, torch.bfloat16, seed)
        optimizer = state["optimizer"]
        optimizer.register_state_dict_pre_hook(lambda _: heard.append("saving"))
        optimizer.register_state_dict_post_hook(lambda _, packed: packed | {"scale": torch.tensor(seed + 7)})
        optimizer.register_load_state_dict_pre_hook(lambda _, packed: heard.append(packed["scale"].item()))
        optimizer.register_load_state_dict_post_hook(lambda _: heard.append({slots["moment"].dtype for slots in optimizer.state.values()}))
        return state

    straight, resumed = hooked(0), hooked(1)
    train(straight, 3)
    heard.clear()
    save(out, straight)
    assert heard == ["saving"] and "0.weight" in waypost.load(out)[1]["optimizer"]["state"]
    want = train(straight, 2)
    waypost.restore(out, resumed)
    assert heard[-2:] == [7, {torch.float32}]
    assert_same(train(resumed, 2), want)
    with pytest.raises(waypost.MismatchError, match="optimizer.scale"):
        waypost.restore(out, job(MasterAdam, torch.bfloat16, 1))


class Counting(torch.optim.AdamW):
    loads = 0

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.loads += 1


class Nesting(Counting):
    def state_dict(self) -> dict[str, Any]:
        return {"inner": super().state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict["inner"])


class NarrowMomentum(torch.optim.Optimizer):
    """Keeps bfloat16 moments, and has a __setstate__, as many optimizers outside PyTorch do."""

    def __init__(self, params: Any, lr: float) -> None:
        super().__init__(params, {"lr": lr})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.loads = 1

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                moment = self.state[param].setdefault("moment", torch.zeros_like(param, dtype=torch.bfloat16))
                param.sub_(moment.mul_(0.9).add_(param.grad), alpha=group["lr"])


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("kind", [torch.optim.AdamW, Counting, Nesting, NarrowMomentum])
def test_an_optimizer_s_overrides_run(out: Path, kind: Any, own: bool) -> None:
    def wrap(state: dict[str, Any]) -> dict[str, Any]:
        return state | {"optimizer": waypost.PerRank(state["optimizer"])} if own else state

    straight, resumed = job(kind, torch.float32, 0), job(kind, torch.float32, 1)
    train(straight, 3)
    save(out, wrap(straight))
    want = train(straight, 2)
    waypost.restore(out, wrap(resumed))
    assert getattr(resumed["optimizer"], "loads", 1) == 1
    assert_same(train(resumed, 2), want)


def test_a_module_s_load_hook_sees_the_restored_weights(out: Path) -> None:
    saved, live, seen = nn.Sequential(nn.Linear(2, 2)), nn.Sequential(nn.Linear(2, 2)), []
    live[0].register_load_state_dict_post_hook(lambda module, _: seen.append(module.weight.detach().clone()))
    save(out, saved)
    waypost.restore(out, live)
    assert_same(seen, [saved[0].weight.detach()])
