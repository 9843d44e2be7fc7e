"""Checkpoints and preemption for the Transformers Trainer."""

import dataclasses
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback, __version__

from .manager import EXIT_PREEMPTED, CheckpointManager
from .state import RandomState

# The Trainer finds its place in the data from a folder with its own state, and has no public hook for the rest. So the
# callback stands in for these methods, and its public hooks check that the Trainer still calls them.
_PRIVATE = ("_save_checkpoint", "_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_rng_state")


class WaypostCallback(TrainerCallback):
    """Has a Trainer save through waypost, and all its ranks save and exit at a preemption's sync point.

        callback = WaypostCallback(trainer)
        trainer.train(resume_from_checkpoint=callback.checkpoint)

    The Trainer's save_steps and save_total_limit still apply. Without a manager, checkpoints go to WAYPOST_OUT,
    or else to the Trainer's output_dir.
    """

    def __init__(self, trainer: Any, manager: CheckpointManager | None = None) -> None:
        args = trainer.args
        if args.deepspeed or args.load_best_model_at_end:
            raise ValueError("WaypostCallback works with neither DeepSpeed nor load_best_model_at_end; see the manager's keep_best")
        for name in _PRIVATE:
            if not callable(getattr(trainer, name, None)):
                raise _incompatible(f"has no Trainer.{name}")
        self.manager = manager or CheckpointManager(os.environ.get("WAYPOST_OUT") or args.output_dir, 0, args.save_total_limit)
        self._trainer = trainer
        self._random = _HeldRandomState()
        self._step, saved = self.manager.load({"trainer": None, "ranks": None}, subset=True, verify=True)
        self._same_ranks = saved["ranks"] == args.world_size

        self.checkpoint: str | None = None
        if self._step is not None:
            self._folder = tempfile.TemporaryDirectory(prefix="waypost-")
            self.checkpoint = self._folder.name
            Path(self.checkpoint, "trainer_state.json").write_text(saved["trainer"], encoding="utf-8")
        self._resumed = False
        self._saved: int | None = None
        trainer._save_checkpoint = self._save
        if self.checkpoint:
            trainer._load_from_checkpoint = _nothing
            trainer._load_optimizer_and_scheduler = self._restore
            trainer._load_rng_state = self._random.apply
        trainer.add_callback(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.checkpoint and not self._resumed:
            if state.global_step:
                raise _incompatible("resumes without Trainer._load_optimizer_and_scheduler")
            raise RuntimeError(f"{self.manager.out} has step {self._step}: call trainer.train(resume_from_checkpoint=callback.checkpoint)")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._random.held:
            raise _incompatible("resumes without Trainer._load_rng_state")
        control.should_save |= self.manager.should_save(state.global_step)
        if self.manager.reached_preemption(state.global_step):
            control.should_evaluate = False  # there is a deadline to meet

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._saved != state.global_step:
            raise _incompatible("saves without Trainer._save_checkpoint")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.manager.join()

    def _state(self) -> dict[str, Any]:
        trainer = self._trainer
        state = {"model": trainer.model, "optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler, "random": self._random}
        return state | ({"scaler": trainer.accelerator.scaler} if trainer.accelerator.scaler else {})

    def _save(self, *_: Any, **__: Any) -> None:
        trainer, step = self._trainer, self._trainer.state.global_step
        for callback in [*trainer.callback_handler.callbacks, trainer.control]:
            if isinstance(trainer.state.stateful_callbacks.get(type(callback).__name__), dict):
                trainer.state.stateful_callbacks[type(callback).__name__] = callback.state()
        # The ranks' logs differ in their timings. Like the Trainer, keep rank 0's.
        (text,) = broadcast_object_list([json.dumps(dataclasses.asdict(trainer.state))])
        logged = {name: value for entry in trainer.state.log_history[-2:] for name, value in entry.items()}
        metrics = {name: value for name, value in logged.items() if isinstance(value, float)}
        self.manager.save_async(step, self._state() | {"trainer": text, "ranks": trainer.args.world_size}, force=True, metrics=metrics)
        self._saved = step
        if self.manager.reached_preemption(step) and step < trainer.state.max_steps:
            self.manager.join()
            sys.exit(EXIT_PREEMPTED)

    def _restore(self, *_: Any, **__: Any) -> None:
        if not self._same_ranks:
            warnings.warn("the number of ranks has changed, so their random generators are not restored", stacklevel=1)
        state = self._state() | {"trainer": None, "ranks": None}
        self.manager.restore(self._step, state, skip=() if self._same_ranks else ["random"])
        self._resumed = True


class _HeldRandomState(RandomState):
    """Keeps what is restored until the Trainer has skipped the batches that it has seen."""

    held: dict[str, Any] | None = None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.held = state

    def apply(self, *_: Any) -> None:
        if self.held:
            super().load_state_dict(self.held)
            self.held = None


def _incompatible(how: str) -> RuntimeError:
    return RuntimeError(f"transformers {__version__} {how}, which WaypostCallback needs; it has been tried with transformers 5.17")


def _nothing(*_: Any, **__: Any) -> None:
    pass
