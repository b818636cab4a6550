import pytest
import trio

from greenroom_actors.supervision.mailbox import Mailbox
from greenroom_actors.supervision.supervisor import (
    STOP_GRACE,
    GaveUp,
    RestartPolicy,
    open_supervisor,
    supervise,
)
from greenroom_storage.errors import Busy


async def test_restarts_back_off_until_the_intensity_limit(autojump_clock):
    starts = []

    async def crash():
        starts.append(trio.current_time())
        raise ValueError

    with pytest.raises(GaveUp):
        await supervise("task", crash, RestartPolicy(intensity=3, backoff=1))
    assert starts == [0, 1, 3, 7]


async def test_old_crashes_are_forgotten(autojump_clock):
    crashes = iter(range(10))

    async def crash_rarely():
        await trio.sleep(61)
        if next(crashes, None) is not None:
            raise ValueError

    await supervise("task", crash_rarely, RestartPolicy(intensity=1, period=60, backoff=1))
    assert trio.current_time() == 11 * 61 + 10


def child(name, stopped):
    async def run():
        try:
            await trio.sleep_forever()
        finally:
            stopped.append((name, trio.current_time()))

    return run


async def test_children_stop_in_reverse_order_even_when_cancelled(autojump_clock):
    stopped = []
    with trio.move_on_after(1):
        async with open_supervisor() as supervisor:
            supervisor.start("first", child("first", stopped))
            supervisor.start("stubborn", child("stubborn", stopped), stop=trio.sleep_forever)
            supervisor.start("last", child("last", stopped))
            await trio.sleep_forever()
    assert stopped == [("last", 1), ("stubborn", 1 + STOP_GRACE), ("first", 1 + STOP_GRACE)]


async def test_a_child_that_gives_up_stops_the_others(autojump_clock):
    async def crash():
        raise ValueError

    stopped = []
    with pytest.raises(GaveUp):
        async with open_supervisor() as supervisor:
            supervisor.start("sound", child("sound", stopped))
            supervisor.start("broken", crash)
            await trio.sleep_forever()
    assert [name for name, _ in stopped] == ["sound"]


async def test_a_full_mailbox_refuses_and_a_closed_one_drains():
    mailbox = Mailbox(2)
    mailbox.post("a")
    mailbox.post("b")
    with pytest.raises(Busy):
        mailbox.post("c")
    mailbox.close()
    assert [(await mailbox.receive()).message for _ in range(2)] == ["a", "b"]
    assert await mailbox.receive() is None
