"""Runs benchmarks side by side, and lets them take their rounds in turn.

A shared machine's speed can change by half from one minute to the next. Rounds that alternate meet
the same machine. With IN_TURN set, report() of timing.R and of peers.py stops its process before
each round, and this script wakes one at a time.

usage: in-turn.py "COMMAND" "COMMAND" ...
"""
import os
import shlex
import signal
import sys


def goes_on(process: int) -> bool:
    """Waits until the process has stopped before a round, or has ended."""
    status = os.waitpid(process, os.WUNTRACED)[1]
    if not os.WIFSTOPPED(status) and status != 0:
        failures.append(process)
    return os.WIFSTOPPED(status)


def takes_round(process: int) -> bool:
    os.kill(process, signal.SIGCONT)
    return goes_on(process)


failures: list[int] = []
commands = [shlex.split(command) for command in sys.argv[1:]]
started = [os.posix_spawnp(words[0], words, {**os.environ, "IN_TURN": "1"}) for words in commands]
waiting = list(filter(goes_on, started))
while waiting:
    waiting = list(filter(takes_round, waiting))
sys.exit(f"{len(failures)} of the commands failed" if failures else 0)
