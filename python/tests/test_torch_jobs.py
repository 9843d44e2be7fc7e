"""PyTorch jobs on several ranks, and the examples."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from transformers import GPT2LMHeadModel

import waypost
from harness import EXAMPLES, SCRIPTS, Job, ckpt, free_port, run, steps
from waypost._launch import find_binary


@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_any_layout_restores_any_other(out: Path) -> None:
    layouts = SCRIPTS / "layouts.py"
    run(out, 2, layouts, "save:fsdp", "fsdp:ddp", "save:ddp", "ddp:fsdp").exits(0)
    others = [f"save:{layout}" for layout in ("tp", "both", "hsdp")] + ["fsdp:both", "both:hsdp", "hsdp:tp", "tp:fsdp", "both:ddp"]
    run(out, 4, layouts, *others).exits(0)
    run(out, 3, layouts, "fsdp:fsdp", "both:fsdp").exits(0)
    run(out, 1, layouts, "fsdp:fsdp").exits(0)
    (entry,) = ckpt("ls", out / "both")
    assert entry["mesh"] == [{"name": "dp", "size": 2}, {"name": "tp", "size": 2}]
    stock = {"model.0.weight": torch.zeros(6, 5)}
    dcp.load(stock, storage_reader=dcp.HuggingFaceStorageReader(entry["url"]), no_dist=True)
    assert torch.equal(stock["model.0.weight"], waypost.load(out / "both")[1]["whole"][1])


def test_each_rank_gets_its_own_buffers_back(out: Path) -> None:
    def means(ranks: int) -> list[str]:
        lines = sorted((event["rank"], event["text"]) for event in run(out, ranks, SCRIPTS / "buffers.py").exits(0).events("output"))
        return [text for _, text in lines if text.startswith("mean")]

    assert means(2) == [] and means(2) == ["mean [1.0, 1.0]", "mean [2.0, 2.0]"]
    with pytest.warns(RuntimeWarning, match="2 ranks differed in 'model.running_mean'.*rank 0's"):
        assert waypost.load(out)[1]["model"]["running_mean"].tolist() == [1, 1]
    assert ckpt("ls", out)[0]["bytes"] < 2 * 4000  # the mask, which is equal, is stored once


# Runs a script, whose rank 1 is signalled during step 3.
SIGNALLED = """
import os, runpy, signal, sys
from waypost._session import Session
def reach(session, step, reach=Session.reach):
    if step == 3 and os.environ["RANK"] == "1":
        Session.reach = reach
        os.kill(os.getpid(), signal.SIGTERM)
    return reach(session, step)
Session.reach = reach
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def preempt_and_compare(out: Path, example: str, last: int) -> None:
    command = (EXAMPLES / example, "--steps", last)
    stop = run(out / "stopped", 2, "-c", SIGNALLED, *command).exits(75).events("preempted")[0]["step"]
    assert stop < last and steps(out / "stopped")[-1] == stop
    run(out / "stopped", 2, *command).exits(0)
    run(out / "straight", 2, *command).exits(0)
    (step, got), (_, want) = (waypost.load(out / name, {"model": None}, subset=True) for name in ("stopped", "straight"))
    assert step == last
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_fsdp2_ends_with_the_same_bits(out: Path) -> None:
    preempt_and_compare(out, "lm_fsdp2.py", 60)
    ckpt("diff", out / "stopped", out / "straight")


def test_the_trainer_ends_with_the_same_bits(out: Path) -> None:
    preempt_and_compare(out, "hf_trainer.py", 80)
    assert steps(out / "straight") == [40, 60, 80]


def test_ddp_under_torchrun_with_every_process_signalled(out: Path) -> None:
    launcher = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )
    job = Job(*launcher, EXAMPLES / "resnet_ddp.py", "--steps=10000", WAYPOST_OUT=out)
    job.wait_for(lambda: "step 2 " in job.output)

    def descendants(pid: int) -> list[int]:
        children = [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
        return children + [pid for child in children for pid in descendants(child)]

    assert len(pids := descendants(job.process.pid)) == 5  # two ranks, their loaders and the agent
    for pid in reversed(pids):
        os.kill(pid, signal.SIGTERM)
    job.exits(1)
    last = ckpt("ls", out)[-1]
    assert last["reason"] == "preemption" and "DataLoader worker" not in job.output, job.output
    run(out, 1, EXAMPLES / "resnet_ddp.py", "--steps", last["step"] + 1).exits(0)


def test_torchrun_on_two_hosts_restarts_from_a_crashed_rank_s_snapshot(out: Path) -> None:
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1")

    def hosts(**env: object) -> list[Job]:
        port = f"--master-port={free_port()}"
        return [Job(*launcher, port, f"--node-rank={node}", SCRIPTS / "count.py", WAYPOST_OUT=out, EVERY=5, **env) for node in (0, 1)]

    for job in hosts(STEPS=9999, AFTER="if (step, rank) == (5, 0): os.kill(os.getpid(), signal.SIGKILL)"):
        job.exits(1)
    assert steps(out)[-1] == 5
    for job in hosts(STEPS=12):
        job.exits(0)
    assert steps(out)[-1] == 12


def test_an_unchanged_script(out: Path) -> None:
    code = """
import torch, accelerate
accelerator = accelerate.Accelerator(cpu=True)
model = accelerator.prepare(torch.nn.Linear(1, 1))
accelerator.backward(model(torch.tensor([2.0 * accelerator.process_index])).sum())
print("mean", model.module.weight.grad.item())
"""
    assert run(out, 2, "-c", code).exits(0).output.count("mean 1.0") == 2


def test_the_go_trainer_s_checkpoint_fills_a_transformers_model(out: Path, tmp_path: Path) -> None:
    settings = [f"--set={setting}" for setting in ("data.format=synthetic", "train.steps=2", "model.layers=1", "mesh.fsdp=2")]
    Job(find_binary(), "train", "--out", out, *settings).exits(0)
    ckpt("export", out, tmp_path / "hf")
    exported = GPT2LMHeadModel.from_pretrained(tmp_path / "hf")
    model = GPT2LMHeadModel(exported.config)
    assert waypost.restore(out, {"model": model}, skip=["optimizer"]) == 2
    torch.testing.assert_close(model.state_dict(), exported.state_dict(), rtol=0, atol=0)
