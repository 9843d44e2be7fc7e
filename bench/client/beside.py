"""Times the client and its peer on several states in one launch. Usage: beside.py torch|jax DIR CASE...

A case is STATE[:DEVICES][:compressed][:alone]; `alone` leaves the peer out. It prints one JSON line for each.
"""

import json
import sys

REPEATS = 3


def repeats(state: dict[str, object], peer: bool) -> int:
    """Returns 1 where a round takes many seconds."""
    slow = len(state) >= 10_000 or peer and sum(tensor.nbytes for tensor in state.values()) > 5e8
    return 1 if slow else REPEATS


def main(framework: str, root: str, *cases: str) -> None:
    speaks = True
    if framework == "torch":
        import dcp_checkpoint as peer
        import torch.distributed as dist
        import torch_checkpoint as client

        dist.init_process_group("gloo")
        speaks = dist.get_rank() == 0
    else:
        import jax
        import jax_checkpoint as client
        import orbax_checkpoint as peer

        jax.config.update("jax_num_cpu_devices", 8)
    for case in cases:
        name, *options = case.split(":")
        built = peer.build(name) if framework == "torch" else peer.build(name, int(options[0]))
        figures = {"case": case, "ours": client.measure(*built, root, repeats(built[0], False), "compressed" in options)}
        if "alone" not in options:
            figures["peer"] = peer.measure(*built, root, repeats(built[0], True))
        del built
        if speaks:
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
