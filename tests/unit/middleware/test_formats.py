"""Our own parsers and stored formats: messages, the journal, the history and the trace."""

import json
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corekit import Kit, task
from nican.core.history import Costs, History
from nican.core.jobs.records import DrainRecord
from nican.core.state import Core
from nican.errors import NicanError
from nican.manager import journal
from nican.manager.history_file import HistoryFile
from nican.manager.journal import Journal
from nican.protocol import codec, replies, requests
from nican.protocol.policy_file import PolicyFile
from nican.protocol.work import Candidate
from nican.runs import trace
from nican.runs.queue import Queue
from places import STORED

REQUESTS = [
    requests.Sample(node="a", host="a", cores=2, free_memory_bytes=9, total_memory_bytes=9),
    requests.Submit(jobs=[requests.JobSpec(id="k", name="k", ranks=2, threads=1, nodes=["a"])]),
    requests.Preview(spec=requests.JobSpec(id="k", name="k", rank_nodes=["a"], groups=[[0]])),
    requests.Attach(job="j", pids=(1, 2)),
    *requests.in_messages("j", 2, "t", [task("x", 1, 5, 0.5, 1)]),
    requests.Next(job="j", phase=1, rank=0, finished=requests.Finished(assignment=1, seconds=1)),
    requests.Tune(job="j", key="k", candidates=[Candidate(choice={"a": 1})]),
    requests.Timings(job="j", round=0, seconds_per_step=1, busy_s=(1, 2)),
    requests.Restart(job="j", attempt=0, crashed=True),
    requests.Progress(job="j", label="l", done=1, total=2),
    requests.AskStatus(),
    requests.Drain(node="a"),
    requests.Cancel(job="j"),
]
odd_values = st.sampled_from([None, 0, 1, 7, -1, 2**62, 1e-300, 1e15, "", "a", "j", [], [0], {}])


def mutated(value, data):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(odd_values)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = mutated(value[key], data)
    return value


@pytest.mark.parametrize("request_", REQUESTS, ids=lambda request: request.type)
def test_a_message_survives_the_wire(request_):
    assert codec.decode_request(codec.encode(5, request_)) == (5, request_)


@given(st.sampled_from([b"", b"nican/1 1 ", b'nican/1 1 {"type":"next",']), st.binary())
def test_any_bytes_are_a_message_or_malformed(start, rest):
    with pytest.raises(codec.Malformed):
        codec.decode_request(start + rest)


@settings(max_examples=400)
@given(st.data())
def test_no_message_breaks_the_core(data):
    kit = Kit()
    kit.node("a")
    kit.submit("j")
    kit.add([task("x"), task("y"), task("z")])
    for request in data.draw(st.lists(st.sampled_from(REQUESTS), min_size=1, max_size=5)):
        body = request.model_dump(mode="json")
        body = mutated(body, data) if data.draw(st.booleans()) else body
        with suppress(codec.Malformed):
            _, decoded = codec.decode_request(b"nican/1 1 " + json.dumps(body).encode())
            kit.now += 1
            for send in kit.core.handle("me", decoded, kit.now) + kit.core.tick(kit.now):
                assert getattr(send.reply, "cause", "") != "failure", send.reply
    assert isinstance(kit.ask(requests.AskStatus()), replies.Status)


def drains(*names):
    return [DrainRecord(key=name, in_force=True) for name in names]


@given(st.data())
def test_a_cut_journal_gives_whole_records_and_a_changed_one_is_reported(data):
    content = journal.HEADER + b"".join(map(journal._line, drains("a", "b", "c")))
    cut = data.draw(st.integers(len(journal.HEADER), len(content)))
    assert journal.parse(content[:cut], None) == drains(*"abc"[: content[:cut].count(b"\n") - 1])
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 2))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(NicanError, match="damaged"):
        journal.parse(bytes(changed), None)


def test_the_journal_drops_what_is_no_longer_in_force(tmp_path):
    kept = Journal(tmp_path / "journal")
    kept.append(drains("a"))
    while not kept.needs_rewrite:
        kept.append([DrainRecord(key="b", in_force=bool(n % 2)) for n in range(1001)])
    assert (tmp_path / "journal").stat().st_size < 2**21
    assert Journal(tmp_path / "journal").recovered == drains("a")
    assert (tmp_path / "journal").stat().st_size < 100


def test_version_1_of_the_journal_opens():
    records = journal.parse((STORED / "journal-1").read_bytes(), None)
    core = Core(PolicyFile(), History(), 0.0, records)
    assert [(job.spec.name, len(job.slots)) for job in core.jobs.values()] == [("j", 2)]
    assert core.nodes["a"].promises["j"].cores == 2 and core.nodes["b"].drained


def test_version_1_of_the_history_opens():
    history = HistoryFile(STORED / "history-1.json").history
    costs = Costs(history, "any program", {})
    costs.inherit("k")
    assert costs.rate("k") == pytest.approx(3, rel=0.02)
    assert costs.tuned("shape") == {"kcol": 16}
    assert history.tuned == {"shape": {"kcol": 16}}


def test_version_1_of_the_trace_opens_also_with_a_torn_line():
    starts = trace.read(STORED / "trace-1.jsonl")
    assert [[event.type for event in events] for events in starts] == [
        ["started"],
        ["started", "adapted", "phase", "ended"],
    ]


def test_version_1_of_a_detached_job_opens(tmp_path):
    queue = Queue(tmp_path)
    queue.folder.mkdir()
    shutil.copy(STORED / "detached-job-1.json", queue.folder / "d9d76d92fe.json")
    [job] = queue.entries()
    assert (job.name, job.state, job.exit_code) == ("job", "done", 0)
