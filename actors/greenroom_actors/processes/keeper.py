"""Runs one program and outlives it, to end whatever it leaves behind.

    python keeper.py LIFELINE_FD PROGRAM ARGUMENT...

The server holds the other end of the lifeline. When that closes, on purpose or by the server's
death, or when the program exits, every descendant is ended. On Linux the keeper adopts orphans,
so a daemon cannot slip away; elsewhere it reaches the process group. It imports little, to start fast.
"""

import contextlib
import os
import select
import signal
import sys
import time

TERM_GRACE = 1.0
PR_SET_CHILD_SUBREAPER = 36


def _children() -> list[int]:
    found = []
    for name in os.listdir("/proc") if sys.platform == "linux" else []:
        with (
            contextlib.suppress(OSError, ValueError, IndexError),
            open(f"/proc/{int(name)}/stat", "rb") as stat,
        ):
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _reap(statuses: dict[int, int]) -> bool:
    """Whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _signal_all(group: int, number: int) -> None:
    for pid in [-group, *_children()]:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def main(lifeline: int, argv: list[str]) -> int:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(lifeline, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        # Python ignores these two, and a program would inherit that.
        child = os.posix_spawnp(
            argv[0], argv, os.environ, setsid=True, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.closerange(0, 3)  # the pipes are the program's to close

    statuses: dict[int, int] = {}
    waiter = select.poll()  # `select` cannot take the high descriptor numbers of a busy server
    waiter.register(lifeline, select.POLLIN)
    waiter.register(woken, select.POLLIN)
    while _reap(statuses) and child not in statuses:
        if lifeline in dict(waiter.poll()) or signal.SIGTERM in os.read(woken, 256):
            break

    deadline = time.monotonic() + TERM_GRACE
    if _reap(statuses) or sys.platform != "linux":
        _signal_all(child, signal.SIGTERM)
    while _reap(statuses):
        time.sleep(0.005)
        if time.monotonic() > deadline:
            _signal_all(child, signal.SIGKILL)
    return statuses[child] if statuses[child] >= 0 else 128 - statuses[child]


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
