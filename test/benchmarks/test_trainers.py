"""How bench/run keeps trainers alive, and what it says of those that fail."""

import os
import sys
from pathlib import Path

import pytest

from bench.comparison import check_losses
from bench.trainers import Trainer


def python(source):
    return [sys.executable, "-c", source]


def serving(*losses):
    return python(
        "from itertools import cycle; from bench.peers.turns import take_turns\n"
        f"take_turns(cycle({losses}), lambda loss: print('chatter') or loss)"
    )


def test_a_trainer_is_stopped_between_turns_and_ended_after_them():
    with Trainer(serving(3.0, 2.0)) as trainer:
        trainer.start(steps=2)
        trainer.take_turn()
        pid = trainer.process.pid
        assert os.waitid(os.P_PID, pid, os.WSTOPPED).si_code == os.CLD_STOPPED
    result = trainer.measurement
    assert result.first_losses == [3, 2] and len(result.turns_ms) == 1 and not result.error
    assert result.peak_rss_bytes > 1e6
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize(
    ("commands", "error"),
    [
        ([python("raise KeyError('in /some/where/a.cc')")], "KeyError: 'in a.cc'"),
        ([python("import os; os.kill(os.getpid(), 9)")], "it ended with SIGKILL"),
        ([serving(1.0), python("import sys; sys.exit('no such op')")], "no such op"),
        ([["/no/such/python"]], "it cannot be started: No such file or directory"),
    ],
)
def test_a_failure_is_kept_as_its_reason(commands, error):
    with Trainer(*commands) as trainer:
        trainer.start(steps=2)
        trainer.take_turn()
    assert trainer.measurement.error == error and not trainer.measurement.turns_ms


def test_a_trainer_with_other_losses_is_not_timed():
    with Trainer(serving(3.0, 2.5)) as ours, Trainer(serving(3.0, 2.0)) as oracle:
        for trainer in (ours, oracle):
            trainer.start(steps=2)
        check_losses({"gradc": ours, "pytorch": oracle})
        ours.take_turn()
    assert ours.measurement.error == "its first losses are [3.0, 2.5], and PyTorch's [3.0, 2.0]"
    assert not ours.measurement.turns_ms and not oracle.measurement.error
