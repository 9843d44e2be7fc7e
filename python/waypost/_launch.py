"""Finds this process's agent, or starts one."""

import hashlib
import os
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ._connection import Connection
from .errors import AgentError

START_TIMEOUT = 600


class Place(NamedTuple):
    """Where this process stands in its job."""

    rank: int = 0
    world: int = 1
    local_rank: int = 0
    workers: int = 1  # on this host
    node: int = 0
    nodes: int = 1
    master: str = ""  # empty: the agent finds it in the environment


def find_binary() -> str:
    """Returns WAYPOST_BIN, or the binary that came with this package, or the one on the PATH."""
    named = os.environ.get("WAYPOST_BIN")
    candidates = [Path(named)] if named else [Path(__file__).with_name("_bin"), *map(Path, os.get_exec_path())]
    for path in candidates if named else (folder / "waypost" for folder in candidates):
        if path.is_file() and os.access(path, os.X_OK) and (named or not _is_own_script(path)):
            return str(path)
    if named:
        raise AgentError(f"WAYPOST_BIN is {named!r}, which is not an executable file")
    raise AgentError("the waypost binary is missing: install the wheel, put `waypost` on the PATH, or set WAYPOST_BIN")


def _is_own_script(path: Path) -> bool:
    with path.open("rb") as file:
        return b"from waypost.__main__ import" in file.read(1024)


def find_place() -> Place:
    env = os.environ
    try:
        if "RANK" in env and "WORLD_SIZE" in env:
            rank, world = int(env["RANK"]), int(env["WORLD_SIZE"])
            if "LOCAL_RANK" not in env or "LOCAL_WORLD_SIZE" not in env:
                return Place(rank, world, node=rank, nodes=world)
            workers = int(env["LOCAL_WORLD_SIZE"])
            node, nodes = int(env.get("GROUP_RANK", rank // workers)), int(env.get("GROUP_WORLD_SIZE", world // workers))
            return Place(rank, world, int(env["LOCAL_RANK"]), workers, node, nodes)
    except (ValueError, ZeroDivisionError) as error:
        raise AgentError(f"RANK, WORLD_SIZE and their LOCAL_ and GROUP_ kin must be whole numbers: {error}") from None
    # Nothing says which ranks share a host, so each gets an agent of its own.
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized():
        rank, world = dist.get_rank(), dist.get_world_size()
        return Place(rank, world, node=rank, nodes=world)
    jax = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if jax and jax.coordinator_address:
        host, _, port = jax.coordinator_address.rpartition(":")
        rank, world = jax.process_id, jax.num_processes
        return Place(rank, world, node=rank, nodes=world, master=f"{host}:{int(port) + 1}")
    return Place()


def connect(out: str, notices: Sequence[str], grace: float | None) -> Connection:
    """Joins the agent of `waypost run`, or else the one that this host's first rank starts."""
    place = find_place()
    if address := os.environ.get("WAYPOST_AGENT"):
        if notices or grace:
            raise ValueError("under `waypost run`, give --notice and --grace to that command")
        return Connection(_dial(address, 0), place.local_rank)
    if place.local_rank != 0:
        return Connection(_dial(_shared_address(), START_TIMEOUT), place.local_rank)
    flags = [f"--out={out}", f"--nodes={place.nodes}", f"--node-rank={place.node}", f"--master={place.master}"]
    flags += [f"--notice={source}" for source in notices]
    flags += [f"--grace={grace:f}s"] if grace else []
    flags += [f"--socket={_shared_address()}"] if place.workers > 1 else []
    return start(place, flags)


def start(place: Place, flags: Sequence[str] = ()) -> Connection:
    """Starts an agent for place's ranks on this host."""
    command = [find_binary(), "agent", f"--first-rank={place.rank}", f"--workers={place.workers}", f"--world={place.world}"]
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            # In a session of its own, it survives the killing of this process's group.
            child = subprocess.Popen([*command, *flags], stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True)
        except OSError as error:
            ours.close()
            raise AgentError(f"cannot start {command[0]}: {error}") from error
    return Connection(ours, 0, child)


def _shared_address() -> str:
    """Returns a name that all ranks of this launch on this host arrive at, and no other launch."""
    names = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT", "GROUP_RANK")
    attempt = Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent
    digest = hashlib.sha256(repr([attempt, *map(os.environ.get, names)]).encode()).hexdigest()[:16]
    folder = "@" if sys.platform == "linux" else os.path.join(os.environ.get("TMPDIR", "/tmp"), "")
    return f"{folder}waypost-{os.geteuid()}-{digest}"


def _dial(address: str, patience: float) -> socket.socket:
    deadline = time.monotonic() + patience
    while True:
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.connect("\0" + address[1:] if address.startswith("@") else address)
            break
        except OSError as error:
            sock.close()
            if not patience:
                raise AgentError(f"cannot reach the agent that WAYPOST_AGENT names: {error}") from error
            if time.monotonic() > deadline:
                raise AgentError(f"waited {patience} s for local rank 0 to make a CheckpointManager; every rank must") from error
            time.sleep(0.02)
    if _peer_user(sock) != os.geteuid():
        sock.close()
        raise AgentError(f"another user's process listens at {address}")
    return sock


def _peer_user(sock: socket.socket) -> int:
    # The user is the second field of both Linux's ucred and macOS's xucred.
    if sys.platform == "linux":
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        credentials = sock.getsockopt(0, socket.LOCAL_PEERCRED, 76)
    return int(struct.unpack_from("=II", credentials)[1])
