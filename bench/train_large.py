"""Times one side of a training comparison on 2 workers. Prints one JSON line: tokens per second and peak memory.

Usage: train_large.py {llama|124m} {ddp|fsdp} PROGRAM [DIR]
PROGRAM is the waypost binary, or torchrun for the peer. waypost's last checkpoint goes to DIR for a moment.

Memory is the anonymous memory of all the job's processes, plus the shared memory that they hold open,
sampled 20 times a second. Code and other mapped files do not count. It needs Linux.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

# Each model's peer, and its settings in the order of the peer's arguments.
MODELS = {
    "llama": (
        "train_llama.py",
        "model.layers=6 model.width=384 model.heads=6 model.kv_heads=2 model.inner=1024 model.context=256"
        " train.micro_batch=4 train.steps=10",
    ),
    "124m": (
        "train_gpt2.py",
        "model.layers=12 model.width=768 model.heads=12 model.context=1024 train.micro_batch=1 train.steps=4 model.vocab=50257",
    ),
}


def family(pid: int) -> list[int]:
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(member for child in children.split() for member in family(int(child)))]


def memory(root: int) -> int:
    private, shared = 0, {}
    with suppress(OSError, IndexError):  # a process has just ended
        for pid in family(root):
            private += 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if str(link.readlink()).startswith(("/memfd:", "/dev/shm/")):
                        shared[link.stat().st_ino] = 512 * link.stat().st_blocks
    return private + sum(shared.values())


def main(model: str, mode: str, program: str, folder: str = ".") -> None:
    peer, text = MODELS[model]
    settings = dict(setting.split("=") for setting in text.split())
    with tempfile.TemporaryDirectory(dir=folder) as scratch, tempfile.TemporaryFile("w+") as output:
        if Path(program).name == "torchrun":
            flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29611"]
            command = [program, *flags, str(Path(__file__).parent / "peers" / peer), mode, *settings.values()]
        else:
            settings |= {"train.batch": str(2 * int(settings["train.micro_batch"])), "data.format": "synthetic"}
            settings |= {"model.arch": "llama"} if model == "llama" else {}
            settings |= {"mesh.data": "1", "mesh.fsdp": "2"} if mode == "fsdp" else {}
            command = [program, "train", "--json", "--out", scratch, *(f"--set={k}={v}" for k, v in settings.items())]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        job, peak = subprocess.Popen(command, stdout=output, env=environment), 0
        while job.poll() is None:
            peak = max(peak, memory(job.pid))
            time.sleep(0.05)
        if job.returncode != 0:
            sys.exit(f"{command} exited with {job.returncode}")
        output.seek(0)
        lines = [json.loads(line) for line in output]
    steps = [line["tokens"] / line["seconds"] for line in lines if line.get("event") == "step"]
    speed = statistics.median(steps[min(3, len(steps) // 2) :]) if steps else lines[-1]["tokens_per_s"]
    print(json.dumps({"tokens_per_s": round(speed), "peak_mb": round(peak / 1e6)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
