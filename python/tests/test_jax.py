"""JAX: pytrees, shardings, keys, other libraries' checkpoints, and the example."""

import dataclasses
import os
import signal
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import waypost
from harness import EXAMPLES, Job, ckpt, run

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)


def on(*spec: Any) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y")), PartitionSpec(*spec))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class TrainState:
    params: dict[str, Any]
    moments: Any
    keys: Any
    name: str = dataclasses.field(metadata={"static": True})


def make_state() -> TrainState:
    w = jnp.arange(32.0).reshape(4, 8)
    params = {
        "w": jax.device_put(w, on("x")),
        "half": jax.device_put(w.astype(jnp.bfloat16), on("y", "x")),
        "b": jax.device_put(w[0], on()),
    }
    optimizer = optax.adamw(0.1)
    keys = (jax.random.key(1), jax.device_put(jax.random.split(jax.random.key(2, impl="rbg"), 4), on("x")), jax.random.PRNGKey(3))
    return TrainState(params, optimizer.update(params, optimizer.init(params), params)[1], keys, "run")


def assert_same(got: Any, want: Any) -> None:
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        if jax.dtypes.issubdtype(b.dtype, jax.dtypes.prng_key):
            assert a.dtype == b.dtype
            a, b = jax.random.key_data(a), jax.random.key_data(b)
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)


def test_templates(out: Path) -> None:
    state = make_state()
    with waypost.CheckpointManager(out) as manager:
        assert manager.load(state) == (None, state)
        manager.save_async(1, state)
        step, loaded = manager.load(state)
        assert step == 1
        assert_same(loaded, state)
        assert loaded.params["half"].sharding == on("y", "x") and loaded.keys[1].sharding.is_equivalent_to(on("x"), 1)
        optax.adamw(0.1).update(loaded.params, loaded.moments, loaded.params)

        def struct(leaf: jax.Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on(None, ("x", "y")) if leaf.ndim == 2 else None)

        loaded = manager.load(jax.tree.map(struct, state))[1]
        assert_same(loaded, state)
        assert loaded.params["w"].sharding == on(None, ("x", "y"))
        loaded = manager.load()[1]
        assert_same((loaded["params"], loaded["keys"], loaded["moments"][0]["mu"]), (state.params, state.keys, state.moments[0].mu))
        with pytest.raises(waypost.UnsupportedError, match="immutable"):
            manager.restore(state_dict={"params": state.params}, subset=True)


def test_to_and_from_pytorch(out: Path, tmp_path: Path) -> None:
    w = jax.device_put(jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3), on("x"))
    with waypost.CheckpointManager(out) as manager:
        manager.save(1, {"model": {"0": {"weight": w}}})
    code = """
import sys, torch, waypost
state = {"model": torch.nn.Sequential(torch.nn.Linear(3, 2, bias=False, dtype=torch.bfloat16))}
waypost.restore(sys.argv[1], state)
state["model"][0].weight.data *= 2
waypost.CheckpointManager(sys.argv[2]).save(2, state | {"count": torch.tensor(2**40)})
"""
    Job(os.environ["WAYPOST_TORCH"], "-c", code, out, tmp_path / "torch").exits(0)
    assert_same(waypost.load(tmp_path / "torch", {"model": {"0": {"weight": w}}}, skip=["count"])[1]["model"]["0"]["weight"], 2 * w)
    assert waypost.load(tmp_path / "torch")[1]["count"] == 2**40


def test_convert_from_orbax(out: Path, tmp_path: Path) -> None:
    state = make_state()
    with ocp.CheckpointManager(tmp_path / "orbax") as manager:
        manager.save(30, args=ocp.args.StandardSave({"state": state, "epoch": 2}))
    Job(sys.executable, "-m", "waypost.convert", "orbax", tmp_path / "orbax/30", out).exits(0)
    step, loaded = waypost.load(out, {"state": state, "epoch": 0})
    assert (step, loaded["epoch"]) == (30, 2)
    assert_same(loaded["state"], state)


def test_two_processes_end_with_the_same_bits(out: Path) -> None:
    command = (EXAMPLES / "jax_spmd.py", "--steps")
    job = run(out / "stopped", 2, *command, 10**9)
    job.reach(3)
    os.kill(job.pids()[1], signal.SIGTERM)
    last = job.exits(75).events("preempted")[0]["step"] + 5
    for name in ("stopped", "straight"):
        run(out / name, 2, *command, last).exits(0)
    ckpt("diff", out / "stopped", out / "straight")
    Job(sys.executable, *command, last + 1, WAYPOST_OUT=out / "stopped").exits(0)


def test_a_notice_arrives_after_distributed_initialize(out: Path) -> None:
    code = """
import os, signal, jax, waypost
manager = waypost.CheckpointManager()
jax.distributed.initialize(num_processes=1, process_id=0, cluster_detection_method="deactivate")
assert not manager.reached_preemption(1)
os.kill(os.getpid(), signal.SIGTERM)
assert manager.reached_preemption(2)
"""
    run(out, 1, "-c", code).exits(75)


def test_keys_made_by_state_dict_stay_apart(out: Path) -> None:
    @dataclasses.dataclass
    class Stream:
        seed: int

        def state_dict(self) -> dict[str, Any]:
            return {"key": jax.random.key(self.seed)}

        def load_state_dict(self, state: dict[str, Any]) -> None:
            self.seed = int(jax.random.key_data(state["key"])[1])

    saved = [Stream(seed) for seed in range(100)]
    with waypost.CheckpointManager(out) as manager:
        manager.save(1, saved)
        assert manager.load([Stream(0) for _ in saved]) == (1, saved)
