"""Several ranks: notices, crashes and failures, under `waypost run` and under other launchers."""

import os
import random
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import waypost
from harness import SCRIPTS, Job, ckpt, damage, free_port, run, script, steps
from waypost._launch import find_binary

COUNT = SCRIPTS / "count.py"
NOTICE = "os.kill(os.getpid(), signal.SIGTERM)"


def stopped_together(out: Path, ranks: int, *jobs: Job) -> int:
    """Returns the step at which all ranks stopped, which must be the latest checkpoint's."""
    stops = [int(step) for job in jobs for step in re.findall(r"stops at (\d+)", job.output)]
    latest = ckpt("ls", out)[-1]
    assert stops == [latest["step"]] * ranks and latest["reason"] == "preemption", [job.output for job in jobs]
    return latest["step"]


def test_signals_at_random_moments(out: Path) -> None:
    chance, saved = random.Random(5), []
    for victims in ([0], [3], [1, 1], [0, 1, 2, 3], []):
        job = run(out, 4, COUNT)
        job.wait_for(lambda job=job: job.output.count("ready") == 4)
        for pid in [job.pids()[rank] for rank in victims] or [-job.process.pid]:
            time.sleep(chance.random() / 200)
            with suppress(ProcessLookupError):  # an earlier signal may have stopped it already
                os.kill(pid, chance.choice([signal.SIGTERM, signal.SIGUSR1, signal.SIGINT]))
        saved.append(stopped_together(out, 4, job.exits(75)))
        assert job.events("preempted")[0]["step"] == saved[-1]
    assert steps(out) == saved


def test_a_notice_during_start_up_or_the_last_step(out: Path) -> None:
    early = run(out, 2, "-c", "import time; print('importing'); time.sleep(999)")
    early.wait_for(lambda: "importing" in early.output)
    early.process.terminate()
    early.exits(75)
    assert stopped_together(out, 1, run(out, 1, COUNT, NOTICE).exits(75)) == 1
    run(out / "b", 2, COUNT, f"if step == 5 and rank == 0: {NOTICE}", STEPS=5).exits(0, 75)
    assert steps(out / "b") == [5]
    evaluation = f"if step == 5: {NOTICE}; time.sleep(0.5)"
    run(out / "c", 2, COUNT, STEPS=5, AFTER=evaluation).exits(0)
    assert steps(out / "c") == [5]


def test_a_script_that_ignores_the_notice_is_stopped(out: Path) -> None:
    code = "import itertools, waypost\nm = waypost.CheckpointManager(save_interval=0)\nfor s in itertools.count(1): m.save_async(s, [s])"
    job = run(out, 2, "-c", code)
    job.reach(1)
    job.process.terminate()
    assert [job.exits(75).events("preempted")[0]["step"]] == steps(out)


def test_a_grace_period_that_is_too_short(out: Path) -> None:
    job = run(out, 1, COUNT, f"if step == 6: manager.join(); {NOTICE}; time.sleep(999)", EVERY=3, flags=("--grace=0.2s",)).exits(75)
    assert "the checkpoint of step 3 is intact, and the 2 steps after it are lost" in job.output
    assert steps(out) == [3]


def test_a_crash_commits_what_was_handed_over_and_restarts(out: Path) -> None:
    crash = "if (step, rank) == (10, 0): os.kill(os.getpid(), signal.SIGKILL)"
    job = run(out, 2, COUNT, EVERY=10, STEPS=25, AFTER=crash, flags=("--max-restarts=1",)).exits(0)
    assert "worker 0" in job.events("recovering")[0]["cause"]
    assert [event["step"] for event in job.events("restored")] == [10] and steps(out) == [10, 20, 25]
    assert [event["step"] for event in job.events("step")] == list(range(1, 26))


def test_a_rank_that_is_signalled_after_a_crash_still_hands_over(out: Path) -> None:
    env = {"MASTER_PORT": free_port(), "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "WAYPOST_OUT": out, "EVERY": 5}
    first = Job(sys.executable, COUNT, RANK=0, LOCAL_RANK=0, AFTER="if step == 5: os.killpg(0, signal.SIGKILL)", **env)
    # As under torchrun, the notice follows the crash.
    lag = f"while step == 2 and os.path.exists('/proc/{first.process.pid}'): time.sleep(0.01)"
    second = Job(sys.executable, COUNT, lag, f"if step == 3: {NOTICE}", RANK=1, LOCAL_RANK=1, **env)
    first.exits(-9)
    second.exits(1)
    assert steps(out) == [5]


def test_a_failed_save_reaches_every_rank(out: Path) -> None:
    code = """
import os, resource, numpy, waypost
rank, manager = int(os.environ["RANK"]), waypost.CheckpointManager()
def attempt(step, state):
    try:
        manager.save(step, state)
    except waypost.WaypostError as error:
        print(step, type(error).__name__, error)
attempt(1, {"same": numpy.full(4, rank)})
attempt(2, {"odd": {1, 2} if rank else 0})
attempt(3 + rank, {})
state = {"own": waypost.PerRank(numpy.ones(rank << 20))}
manager.prepare(state)
attempt(5, {})
resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (1 << 22, -1))
attempt(6, state)
attempt(7, {})
"""
    job = run(out, 2, "-c", code).exits(0)
    said = [[event["text"] for event in job.events("output") if event["rank"] == rank] for rank in (0, 1)]
    for lines in said:
        assert "DivergedError" in lines[0] and "same" in lines[0] and "'odd'" in lines[1], lines
        assert "save step 3, and rank 1 to save step 4" in lines[2] and "too large" in lines[3], lines
    assert steps(out) == [5, 7]


def test_a_rank_that_never_calls_is_named(out: Path) -> None:
    code = "import os, time, waypost\nif os.environ['RANK'] == '1': time.sleep(999)\nwaypost.CheckpointManager(timeout=0.1)"
    assert "WaitError: waited 100ms for rank 1 to make a CheckpointManager" in run(out, 2, "-c", code).exits(1).output


def test_the_last_finite_checkpoint_survives(out: Path) -> None:
    spoil = "if rank == 1 and step == 4: state['own'].value[0] = float('nan')"
    run(out, 2, COUNT, spoil, EVERY=1, STEPS=7, OPTIONS="{'max_to_keep': 1}").exits(0)
    assert steps(out) == [3, 7]
    with waypost.CheckpointManager(out) as manager, pytest.warns(RuntimeWarning, match="not finite"):
        assert manager.load(skip=["own"], finite=True)[0] == 3


def test_ranks_fall_back_together_and_refuse_another_world(out: Path) -> None:
    run(out, 2, COUNT, EVERY=2, STEPS=4).exits(0)
    damage(ckpt("ls", out)[-1]["url"], "rank-00001-*")
    assert [event["step"] for event in run(out, 2, COUNT, STEPS=4).exits(0).events("restored")] == [2]
    job = run(out, 3, COUNT, flags=("--max-restarts=5",)).exits(1)
    assert "'own' has a value for each of 2 ranks, and now there are 3" in job.output and not job.events("recovering")


def test_a_save_on_request(out: Path) -> None:
    job = run(out, 2, COUNT, flags=("--job=steered",))
    job.reach(1)
    Job(find_binary(), "job", "save", "--job=steered").exits(0)
    job.wait_for(lambda: job.events("checkpoint"))
    Job(find_binary(), "job", "preempt", "--job=steered").exits(0)
    stopped_together(out, 2, job.exits(75))
    assert [entry["reason"] for entry in ckpt("ls", out)] == ["demand", "preemption"]


def test_two_hosts(out: Path, tmp_path: Path) -> None:
    Job(find_binary(), "secret", "new", tmp_path / "secret").exits(0)

    def hosts(**env: object) -> list[Job]:
        flags = ("--nnodes=2", f"--master=127.0.0.1:{free_port()}", "--secret-file", tmp_path / "secret", "--max-restarts=1")
        return [run(out, 1 + node, COUNT, flags=(*flags, "--node-rank", node), EVERY=7, **env) for node in (0, 1)]

    jobs = hosts()
    jobs[0].reach(10)
    os.kill(jobs[1].pids()[1], signal.SIGTERM)
    stop = stopped_together(out, 3, *(job.exits(75) for job in jobs))
    crash_at = stop + 7 - stop % 7
    crash = f"if (step, rank) == ({crash_at}, 0): os.kill(os.getpid(), signal.SIGKILL)"
    for job in hosts(STEPS=stop + 20, AFTER=crash):
        assert [event["step"] for event in job.exits(0).events("restored")] == [stop, crash_at]


def test_hosts_join_and_leave(out: Path, tmp_path: Path) -> None:
    code = """
import itertools, sys, time, waypost
manager = waypost.CheckpointManager(save_interval=0)
for step in itertools.count((manager.load()[0] or 0) + 1):
    time.sleep(0.002)
    if manager.save(step, [step]):
        sys.exit(waypost.EXIT_PREEMPTED)
"""
    Job(find_binary(), "secret", "new", tmp_path / "secret").exits(0)
    flags = ("--nodes=1:2", f"--master=127.0.0.1:{free_port()}", "--secret-file", tmp_path / "secret")
    first = run(out, 1, "-c", code, flags=flags)
    first.reach(1)
    second = run(out, 2, "-c", code, flags=flags)
    second.reach(1)
    second.process.terminate()
    second.exits(75)
    first.wait_for(lambda: len(first.events("restored")) == 2)
    first.process.terminate()
    assert [event["hosts"] for event in first.exits(75).events("start")] == [1, 2, 1]
    assert [entry["reason"] for entry in ckpt("ls", out)] == ["regroup", "regroup", "preemption"]


def test_two_hosts_under_another_launcher(out: Path) -> None:
    def ranks(**env: object) -> list[Job]:
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2, "WAYPOST_OUT": out}
        return [Job(sys.executable, COUNT, RANK=rank, LOCAL_RANK=rank % 2, GROUP_RANK=rank // 2, **env) for rank in range(4)]

    jobs = ranks()
    jobs[3].wait_for(lambda: "ready" in jobs[3].output)
    assert not list(out.glob("*secret*"))
    jobs[3].process.terminate()
    stop = stopped_together(out, 4, *(job.exits(75) for job in jobs))
    for job in ranks(STEPS=stop + 5, AFTER=f"if step == {stop + 5}: os.killpg(0, signal.SIGKILL)"):
        job.exits(-9)
    assert steps(out) == [stop, stop + 5]


def test_forked_children_are_shielded_from_all_but_their_parent(out: Path) -> None:
    code = """
import multiprocessing, time
manager = waypost.CheckpointManager(sys.argv[1], 0)
ours, theirs = multiprocessing.Pipe()
def echo():
    while True:
        theirs.send(theirs.recv())
child = multiprocessing.get_context("fork").Process(target=echo)
child.start()
for step in range(1, 10**9):
    ours.send(step)
    assert ours.poll(200) and ours.recv() == step
    if step == 1:
        print("ready", flush=True)
    if manager.save(step, [step]):
        ours.send(0)
        assert ours.poll(200)
        break
child.terminate()
child.join()
assert child.exitcode == -signal.SIGTERM
"""
    job = script(code, out)
    job.wait_for(lambda: "ready" in job.output)
    os.killpg(job.process.pid, signal.SIGTERM)
    job.exits(0)
    assert len(steps(out)) == 1
