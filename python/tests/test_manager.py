"""A lone process: the manager's rules, and its errors."""

import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import waypost
from harness import ckpt, damage, eventually, script, steps
from waypost import _connection, _session


def test_a_snapshot_holds_the_values_at_the_call(out: Path) -> None:
    values = np.zeros(1 << 20)
    with waypost.CheckpointManager(out) as manager:
        assert manager.restore(state_dict={"values": values}) is None
        for step in range(1, 6):
            values[:] = step
            assert manager.save_async(step, {"values": values})
            values[:] = -1
        manager.join()
        for step in manager.all_steps():
            assert manager.restore(step, {"values": values}) == step and (values == step).all()
    assert steps(out) == [1, 2, 3, 4, 5]


def test_arrays_that_straddle_pieces_and_chunks(out: Path) -> None:
    chance = np.random.default_rng(0)
    shapes = [(5, 1_000_003), (1,), (100_003, 5), (0,), (3, 7, 251, 233), (1 << 19,), (9_000_001,)]
    state = [chance.standard_normal(shape, np.float32) for shape in shapes]
    with waypost.CheckpointManager(out) as manager:
        manager.save(1, state)
        for dtype in (np.float32, np.float64):
            live = [np.zeros(shape, dtype) for shape in shapes]
            manager.restore(state_dict=live, cast=True)
            assert all(map(np.array_equal, live, state))


def test_retention_and_best(out: Path) -> None:
    with waypost.CheckpointManager(out, 2, 1, keep_every=6, keep_best=1, best_metric="score", best_mode="max", compress=True) as manager:
        for step in range(1, 12):
            assert manager.save(step, {"x": np.ones(9999, np.float32)}, metrics={"score": -abs(step - 4)}) == (step % 2 == 0)
        assert manager.all_steps() == [4, 6, 10]
        assert list(out.glob("*/*.wpz")) and manager.load()[1]["x"].sum() == 9999


def test_timed_saves(out: Path) -> None:
    with waypost.CheckpointManager(out, save_period=0.02) as manager:
        step = 0
        while len(manager.all_steps()) < 2:
            manager.save(step := step + 1, {"step": step})
    assert {entry["reason"] for entry in ckpt("ls", out)} == {"time"}


def test_a_forgotten_restore_is_refused(out: Path) -> None:
    with waypost.CheckpointManager(out) as manager:
        manager.save(50_000, {})
    with waypost.CheckpointManager(out, max_to_keep=1) as manager, pytest.raises(waypost.NotRestoredError):
        manager.save_async(100, {})
    assert steps(out) == [50_000]
    with waypost.CheckpointManager(out, start_over=True) as manager:
        manager.save(100, {})
    assert steps(out) == [50_000, 100]


def test_a_second_job_is_refused(out: Path) -> None:
    with waypost.CheckpointManager(out):
        assert "BusyError" in script("waypost.CheckpointManager(sys.argv[1])", out).exits(1).output


def test_damage_falls_back_loudly(out: Path) -> None:
    state = {"x": np.zeros(3_000_000)}
    with waypost.CheckpointManager(out) as manager:
        for step in (1, 2):
            manager.save(step, {"x": np.full(3_000_000, float(step))})
        damage(ckpt("ls", out)[1]["url"])
        with pytest.warns(RuntimeWarning, match="step 2"):
            assert manager.restore(state_dict=state) == 1 and (state["x"] == 1).all()
        damage(ckpt("ls", out)[0]["url"])
        with pytest.warns(RuntimeWarning), pytest.raises(waypost.DamagedError):
            manager.restore(state_dict=state)
        with pytest.raises(waypost.NotFoundError):
            manager.restore(7, state)


def test_matching(out: Path) -> None:
    with waypost.CheckpointManager(out) as manager:
        manager.save(1, {"old": {"w": np.ones(2, np.float32), "b": np.ones(1)}, "epoch": 3})
        w, b = np.zeros(2, np.float32), np.zeros(1)
        for state, complaint in [
            ({"new": {"w": w, "b": b}, "epoch": 0}, "lacks 'new.w', 'new.b', and has 'old.w'"),
            ({"old": {"w": w, "b": b}}, "has 'epoch'"),
            ({"old": {"w": w, "b": np.zeros(2)}, "epoch": 0}, r"'old.b' has shape \(2,\)"),
            ({"old": {"w": np.zeros(2), "b": b}, "epoch": 0}, "'old.w' is F64 in the state and F32"),
        ]:
            with pytest.raises(waypost.MismatchError, match=complaint):
                manager.restore(state_dict=state)
        assert not w.any()
        state = {"new": {"w": np.zeros(2), "b": b}, "epoch": 0, "more": 5}
        manager.restore(state_dict=state, rename={"old": "new"}, skip=["*.b"], cast=True, partial=True)
        assert state["new"]["w"].all() and not b.any() and (state["epoch"], state["more"]) == (3, 5)
        manager.restore(state_dict={"old.w": w}, subset=True)
        assert w.all()
        assert manager.load(rename=lambda name: name.replace("old.w", "w"), skip=["old.b"])[1].keys() == {"old", "epoch", "w"}


def test_each_notice_is_served(out: Path) -> None:
    before = signal.getsignal(signal.SIGTERM)
    with waypost.CheckpointManager(out, 0) as manager:
        for step in range(1, 10):
            if step in (1, 4, 9):
                os.kill(os.getpid(), signal.SIGTERM)
            assert manager.save_async(step, {"step": step}) == manager.reached_preemption(step) == (step in (1, 4, 9))
        assert manager.should_save(4) and not manager.should_save(5)
    assert [(entry["step"], entry["reason"]) for entry in ckpt("ls", out)] == [(step, "preemption") for step in (1, 4, 9)]
    assert signal.getsignal(signal.SIGTERM) == before


def test_sigterm_ends_a_script_that_has_stopped_stepping(out: Path) -> None:
    code = """
import time
manager = waypost.CheckpointManager(sys.argv[1], grace=0.01)
manager.save_async(1, [numpy.ones(1 << 20)])
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(999)
"""
    assert "no step has served SIGTERM" in script(code, out).exits(-signal.SIGTERM).output
    assert steps(out) == [1]


def test_sigterm_spares_a_script_that_handles_it(out: Path) -> None:
    code = """
import time
signal.signal(signal.SIGTERM, lambda *_: None)
manager = waypost.CheckpointManager(sys.argv[1], grace=0.01)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(0.2)
assert manager.reached_preemption(1)
"""
    script(code, out).exits(0)


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("raise KeyError", 1), ("os.killpg(0, signal.SIGKILL)", -9)])
def test_a_snapshot_outlives_its_script(out: Path, ending: str, code: int) -> None:
    saver = script(f"waypost.CheckpointManager(sys.argv[1]).save_async(3, [numpy.ones(1 << 23)])\n{ending}", out)
    saver.process.wait()
    with waypost.CheckpointManager(out) as manager:  # its agent may still be at work
        assert manager.load()[1][0].sum() == 1 << 23
    saver.exits(code)


def test_a_failure_that_is_never_joined_fails_the_script(out: Path) -> None:
    code = """
import resource
manager = waypost.CheckpointManager(sys.argv[1])
manager.prepare([numpy.ones(1 << 20)])
resource.prlimit(manager._connection.child.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
manager.save_async(1, [numpy.ones(1 << 20)])
"""
    assert "a save has failed" in script(code, out).exits(1).output
    assert steps(out) == []


def test_memory_is_flat(out: Path) -> None:
    def resident(pid: int) -> int:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    state, sizes = {f"t{i}": np.zeros(2048) for i in range(500)}, []
    with waypost.CheckpointManager(out, max_to_keep=1) as manager:
        pids = [os.getpid(), manager._connection.child.pid]
        for step in range(50):
            manager.save_async(step, state)
            sizes.append([*map(resident, pids), *(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)])
    # One snapshot kept at each save would add 160 MB.
    assert (np.min(sizes[-10:], 0) - np.max(sizes[10:20], 0) < [4e6, 40e6, 1, 5]).all(), sizes


def test_staging_beyond_the_memory_limit_is_refused(out: Path) -> None:
    with waypost.CheckpointManager(out, 100) as manager, pytest.raises(waypost.MemoryLimitError, match="8.0 TiB"):
        manager.save_async(1, {"vast": np.broadcast_to(np.zeros(1), 1 << 40)})


def test_a_missing_or_foreign_binary(out: Path, tmp_path: Path) -> None:
    code = "waypost.CheckpointManager(sys.argv[1])"
    assert "AgentError: WAYPOST_BIN is" in script(code, out, WAYPOST_BIN=tmp_path / "none").exits(1).output
    assert "AgentError: the waypost binary is missing" in script(code, out, WAYPOST_BIN="", PATH=tmp_path).exits(1).output
    assert "exited with code 1 before it answered" in script(code, out, WAYPOST_BIN="/bin/false").exits(1).output
    assert "VersionError" in script("waypost._connection.VERSION = 99\n" + code, out).exits(1).output


@pytest.mark.parametrize(("fate", "complaint"), [(signal.SIGKILL, "killed by signal 9"), (signal.SIGSTOP, "no sign of life")])
def test_a_dead_agent(out: Path, monkeypatch: pytest.MonkeyPatch, fate: int, complaint: str) -> None:
    manager = waypost.CheckpointManager(out)
    manager.save(1, {"x": 1})
    agent = _session._current.connection.child
    agent.send_signal(fate)
    eventually(lambda: Path(f"/proc/{agent.pid}/stat").read_text().split()[2] in "TZ")
    with monkeypatch.context() as patch, pytest.raises(waypost.AgentError, match=complaint):
        patch.setattr(_connection, "PATIENCE", 2)
        manager.save(2, {"x": 2})
    agent.kill()
    agent.wait()
    with waypost.CheckpointManager(out) as manager:
        assert manager.load() == (1, {"x": 1})


def test_a_step_with_nothing_due_sends_nothing(out: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with waypost.CheckpointManager(out, 0) as manager, monkeypatch.context() as patch:
        manager.prepare({})
        patch.setattr(_connection.Connection, "send", None)
        assert not any(manager.save_async(step, {}) or manager.reached_preemption(step) for step in range(10_000))


def test_bad_arguments(out: Path) -> None:
    for options in ({"save_interval": -1}, {"save_period": 0}, {"best_mode": "best"}, {"timeout": float("nan")}):
        with pytest.raises(ValueError, match=next(iter(options))):
            waypost.CheckpointManager(out, **options)
    assert re.search("AgentError: .*s3:// is not supported", script("waypost.CheckpointManager('s3://bucket/run')").exits(1).output)
    with pytest.raises(waypost.WaypostError, match="s3"):
        waypost.CheckpointManager("s3://bucket/run")
    with waypost.CheckpointManager(out) as manager, pytest.raises(ValueError, match="step"):
        manager.should_save(-1)
    with pytest.raises(TypeError, match="before the state"):
        manager.save({}, 1)
    with pytest.raises(waypost.WaypostError, match="closed"):
        manager.save(1, {})


def test_the_step_may_be_an_array(out: Path) -> None:
    with waypost.CheckpointManager(out, 0) as manager:
        step = np.array(1)
        os.kill(os.getpid(), signal.SIGTERM)
        assert manager.save(step, {}) and manager.reached_preemption(step)
    assert [(entry["step"], entry["reason"]) for entry in ckpt("ls", out)] == [(1, "preemption")]


def test_steps_start_again_after_a_restore_that_finds_nothing(out: Path) -> None:
    with waypost.CheckpointManager(out / "first") as first, waypost.CheckpointManager(out / "second", 0) as second:
        first.save(30, {})
        assert second.restore(state_dict={}) is None
        os.kill(os.getpid(), signal.SIGTERM)
        assert second.save(1, {}) and second.reached_preemption(1)
