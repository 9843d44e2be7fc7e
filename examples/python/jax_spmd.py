"""A network sharded over all of JAX's devices, with Optax.

waypost run --workers 2 --out run -- python jax_spmd.py
"""

import argparse
import os
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import waypost

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

if "JAX_PROCESS_ID" in os.environ:
    address, count, index = (os.environ[f"JAX_{name}"] for name in ("COORDINATOR_ADDRESS", "NUM_PROCESSES", "PROCESS_ID"))
    jax.distributed.initialize(address, int(count), int(index), cluster_detection_method="deactivate")
mesh = Mesh(np.array(jax.devices()), ("fsdp",))
optimizer = optax.adamw(1e-3)


def initialize() -> dict[str, Any]:
    key, first, second = jax.random.split(jax.random.key(0), 3)
    params = {"hidden": jax.random.normal(first, (48, 96)) / 7, "out": jax.random.normal(second, (96, 48)) / 10}
    return {"params": params, "optimizer": optimizer.init(params), "key": key}


def train(state: dict[str, Any]) -> tuple[dict[str, Any], jax.Array]:
    key, batch_key = jax.random.split(state["key"])
    x = jax.random.normal(batch_key, (64, 48))
    loss, grads = jax.value_and_grad(lambda p: jnp.mean((jnp.tanh(x @ p["hidden"]) @ p["out"] - jnp.sin(x)) ** 2))(state["params"])
    updates, moments = optimizer.update(grads, state["optimizer"], state["params"])
    return {"params": optax.apply_updates(state["params"], updates), "optimizer": moments, "key": key}, loss


shapes = jax.eval_shape(initialize)
shardings = jax.tree.map(lambda leaf: NamedSharding(mesh, PartitionSpec("fsdp") if leaf.ndim else PartitionSpec()), shapes)
template = jax.tree.map(lambda leaf, sharding: leaf.update(sharding=sharding), shapes, shardings)
train_step = jax.jit(train, out_shardings=(shardings, None), donate_argnums=0)

manager = waypost.CheckpointManager(save_interval=200, max_to_keep=3)
last, state = manager.load(template)
if last is None:
    last, state = 0, jax.jit(initialize, out_shardings=shardings)()
for step in range(last + 1, args.steps + 1):
    state, loss = train_step(state)
    if step % 100 == 0:
        print(f"step {step} loss {loss:.4f}")

    manager.save_async(step, state, force=step == args.steps)
    if manager.reached_preemption(step):
        manager.join()
        sys.exit(waypost.EXIT_PREEMPTED)
manager.join()
