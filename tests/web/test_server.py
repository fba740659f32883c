"""What the server refuses, and how its jobs begin and end."""

import time
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from onnx_text import parsed

import opsched
from opsched.web import jobs
from opsched.web.orders import read_order
from opsched.web.server import serve
from opsched.web.uploads import read_model

LONG = "/api/jobs?source=workload&name=matmul&target=rocc8&sizes=m=256,n=256,k=256&budget=100000"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"target": "device.py"}, "'device.py' is no target"),
        ({"target": "arch.json"}, "'arch.json' is no target"),
        ({"source": "python"}, "a bad option"),
        ({"store": "t.db"}, "unknown field `store`"),
        ({"source": "workload", "name": "model.py"}, "there is no workload"),
        ({"source": "workload", "name": "matmul", "sizes": "target=1"}, "has no size 'target'"),
        ({"sizes": "n=0"}, "not a name with a positive size"),
        ({"budget": "0"}, "the budget is a count"),
        ({"objectives": "energy"}, "no energy model"),
        ({"objectives": "latency", "weights": "1,2"}, "2 weights for 1 objective"),
        ({"time_limit": "nan"}, "time_limit must be"),
    ],
)
def test_bad_orders(query, message):
    with pytest.raises(opsched.Error, match=message):
        read_order(query)


def test_data_in_another_file_is_refused_wherever_it_is():
    model = parsed(
        """(bool c) => (float[1] y) { y = If(c) <
            then_branch = a () => (float[1] r) { r = Constant<value = float[1] {1}>() },
            else_branch = b () => (float[1] r) { r = Constant<value = float[1] {2}>() }> }"""
    )
    assert read_model(model.SerializeToString(), "m", is_text=False) == model
    tensor = model.graph.node[0].attribute[1].g.node[0].attribute[0].t
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    with pytest.raises(opsched.Error, match="has its data in another file"):
        read_model(model.SerializeToString(), "m", is_text=False)


@pytest.mark.parametrize("text", ["import opsched", "<ir_version: 99999999999999999999>", "é("])
def test_other_text_is_no_model(text):
    with pytest.raises(opsched.Error, match="not a model in ONNX's text format"):
        read_model(text.encode(), "m", is_text=True)


def test_jobs_are_bounded(monkeypatch):
    monkeypatch.setattr(jobs.Jobs, "_run", lambda self, job: None)
    kept, order = jobs.Jobs(), read_order({})
    first = [kept.add(order) for _ in range(jobs.MOST_OPEN)]
    with pytest.raises(jobs.BusyError):
        kept.add(order)
    for job in first:
        kept.start(job)
        kept.cancel(job)
    for _ in range(jobs.MOST_KEPT):
        kept.start(job := kept.add(order))
        kept.cancel(job)
    assert kept.find(first[-1].id) is None
    assert len(kept.listed()) == len(list(job.folder.parent.iterdir())) == jobs.MOST_KEPT
    kept.close()
    assert not job.folder.parent.exists()


def test_a_port_in_use(server):
    with pytest.raises(opsched.Error, match=f"cannot listen on port {server.port}"):
        serve(server.port, 1, print)


def test_every_request_needs_the_token_and_the_own_host(server):
    for path in ("/", "/static/page.js", "/api/jobs", "/api/jobs/1/report.html", "/docs"):
        assert server.ask(path, authorization=None)[0] == 401
        assert server.ask(f"{path}?token=%C3%A9{server.token}", authorization=None)[0] == 401
    assert server.ask(LONG, b"", authorization="Bearer ")[0] == 401
    assert server.ask(LONG, b"", origin="http://other.example")[0] == 403
    assert server.ask(LONG, b"", origin=f"http://127.0.0.1:{server.port + 1}")[0] == 403
    assert server.ask("/", host=f"other.example:{server.port}")[0] == 403
    assert server.ask(f"/?token={server.token}", authorization=None)[0] == 200
    assert server.ask("/api/jobs", host="localhost:9", origin="http://localhost:9") == (200, [])


@pytest.mark.parametrize("declared", [True, False])
def test_a_large_upload_is_refused_before_its_end(server, declared):
    with server.connect() as connection:
        connection.putrequest("POST", f"/api/jobs?token={server.token}")
        connection.putheader(
            *("content-length", 2**40) if declared else ("transfer-encoding", "chunked")
        )
        connection.endheaders(None if declared else b"100001\r\n" + bytes(2**20 + 1))
        response = connection.getresponse()
        assert response.status == 413
        assert b"limit of 1 MiB" in response.read()
    assert server.ask("/api/jobs", b"") == (400, {"detail": "the model is empty"})
    assert server.ask("/api/jobs") == (200, [])
    assert not list(server.folder.glob("*/*"))


def processes_under(pid):
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(path.parent.name)] = int(path.read_text().rpartition(")")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child, own in parents.items() if own == parent]
    return found[1:]


def wait_for_the_end_of(processes):
    def lives(pid):
        with suppress(OSError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"

    for _ in range(300):
        if not any(map(lives, processes)):
            return
        time.sleep(0.1)
    raise AssertionError(f"of {processes}, some still run")


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc").exists(), reason="it finds processes in /proc")
def test_cancelling_and_stopping_end_every_process(own_server):
    server = own_server
    first, second, third = (server.ask(LONG, b"")[1] for _ in range(3))
    assert server.ask(f"/api/jobs/{second['id']}/cancel", b"")[1]["state"] == "cancelled"
    server.until(first, lambda facts: "analysis.html" in facts["files"])
    assert server.ask(f"/api/jobs/{first['id']}/progress.json")[0] == 404
    working = processes_under(server.process.pid)
    assert len(working) >= 2
    server.ask(f"/api/jobs/{first['id']}/cancel", b"")
    assert server.until(first)["state"] == "cancelled"
    wait_for_the_end_of(working)

    server.until(third, lambda facts: facts["phase"])
    working = processes_under(server.process.pid)
    server.process.terminate()
    assert server.process.wait() == 0
    wait_for_the_end_of(working)
    assert not list(server.folder.iterdir())
