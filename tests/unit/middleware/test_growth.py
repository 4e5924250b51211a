"""The manager learns from a task's memory while it still runs."""

from corekit import Kit, task
from nican.base.units import MIB
from nican.protocol.replies import Assignment, Wait
from nican.protocol.requests import Holding


def test_no_task_starts_beside_one_that_has_outgrown_its_promise():
    kit = Kit()
    kit.node("a", cores=2, mib=1000)
    kit.submit("j")
    kit.add([task(str(number)) for number in range(4)])
    first = kit.next(0)
    second = kit.next(1)
    kit.ask(Holding(job="j", phase=1, rank=0, assignment=first.id, peak_bytes=600 * MIB))
    assert isinstance(kit.next(1, second), Wait)
    kit.next(0, first)
    assert [type(kit.next(rank)) for rank in (0, 1)].count(Assignment) == 1
