"""`opsched trace`, `disassemble`, and the forms of `compile` that are for boards."""

import json
from pathlib import Path

import numpy as np
import pytest
from boards import compiled, faulty, launch, make, run


@pytest.fixture
def saved(shell):
    def save(case):
        exe, inputs, outputs = compiled(case)
        exe.save("model.opsched")
        np.savez("inputs.npz", *inputs)
        return exe, inputs, outputs

    return save


def test_trace(shell, saved):
    exe, inputs, _ = saved("network")
    views = ["--timeline", "t.png", "--roofline", "r.svg", "--listing", "l.txt", "-o", "o/t.json"]
    ended = shell("trace", "model.opsched", "inputs.npz", *views, "--chrome", "c.json")
    facts, trace = json.loads(Path("o/t.json").read_text()), exe.trace(*inputs)
    assert (ended.status, facts["cycles"]) == (0, trace.cycles)
    assert repr(trace.blocks) in ended.out
    assert [(b["floor"], b["bound"], b["stalls"]) for b in facts["blocks"]] == [
        (b.floor, b.bound, b.stalls) for b in trace.blocks
    ]
    assert Path("t.png").read_bytes().startswith(b"\x89PNG")
    assert "roofline" in Path("r.svg").read_text()
    assert Path("l.txt").read_text().count("\n") == 1 + len(trace.instructions)
    one = json.loads(shell("trace", "model.opsched", "--block", "1", "--json").out)
    assert [block["name"] for block in one["blocks"]] == ["result_1"]


def test_timing_only(shell):
    Path("model.py").write_text(
        "import opsched\nfrom opsched import dsl\n"
        "a = dsl.placeholder((dsl.var('n', min=1), 64), 'int32', name='a')\n"
        "c = dsl.compute(a.shape, lambda i, j: a[i, j] * a[i, j], name='c')\n"
        "mod = opsched.Module([a], [c], target='rocc8')"
    )
    full = json.loads(shell("trace", "model.py", "--shape", "n=70", "--json").out)
    ended = shell(
        "trace", "model.py", "--shape", "a=70,64", "--timing-only", "--json", "-o", "t.svg"
    )
    quick = json.loads(ended.out)
    assert (quick.pop("sizes"), quick.pop("files")) == ({"n": 70}, ["t.svg"])
    assert quick == {key: full[key] for key in full.keys() - {"inputs", "files"}}
    wrong = shell("trace", "model.py", "--shape", "a=70,63", "--timing-only")
    assert (wrong.status, "needs the shape (70, 64), not (70, 63)" in wrong.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trace", "model.opsched", "--timing-only"], "holds only compiled code"),
        (["trace", "model.opsched", "--timing-only", "--listing", "l.txt"], "keeps no words"),
        (["trace", "model.opsched", "--timeline", "t.pdf"], "ends in .svg, .png"),
        (["trace", "model.opsched", "--block", "7"], "no op-block of the 1 is 7"),
        (["trace", "model.opsched", "--compare", "nowhere"], "no such folder or file"),
        (["trace", "model.opsched", "--compare", "."], "cannot read log.txt"),
        (["trace", "model.opsched", "inputs.npz", "--compare", "."], "inputs from the record"),
        (["disassemble", "model.opsched"], "it is not a command stream"),
        (["compile", "model.opsched", "--stream", "--freestanding"], "is one file"),
        (["compile", "model.opsched", "--block", "C"], "holds only compiled code"),
    ],
)
def test_mistakes(shell, saved, arguments, message):
    saved("vectors")
    ended = shell(*arguments)
    assert (ended.status, message in ended.err) == (2, True)


def test_compare(shell, saved):
    _, inputs, _ = saved("vectors")
    shell("compile", "model.opsched", "-o", "build")
    folder = Path("build").resolve()
    make(folder, "DEBUG=1", faulty(folder, 'if (word == 11 && getenv("FAULT")) return;'))
    arguments = "trace", "model.opsched", "--compare", "build/opsched-debug"
    run(folder, inputs)
    assert shell(*arguments).status == 0
    run(folder, inputs, FAULT="1")
    ended = shell(*arguments, "--json")
    facts = json.loads(ended.out)
    assert (ended.status, facts["name"], facts["element"]["index"]) == (1, "C", [16, 0])
    assert (facts["instruction"]["name"], facts["instruction"]["number"]) == ("store", 13)
    assert {s["name"]: s["words"] for s in facts["suspects"]}["ve_mul"] == [11]


def test_a_stream(shell, saved):
    _, (a, b), _ = saved("vectors")
    assert shell("compile", "model.opsched", "--stream").status == 0
    assert shell("run", "model.cmds", "inputs.npz", "-o", "c.npy").status == 0
    np.testing.assert_array_equal(np.load("c.npy"), a * b)
    assert shell("disassemble", "model.cmds").out.count("ve_mul") == 3
    assert shell("disassemble", "model.cmds", "--lines", "1").out == "; rocc8, 31 commands\n"


@pytest.mark.slow
def test_one_block_on_a_bare_board(shell):
    Path("model.py").write_text("import boards\nmod = boards.network()[0]")
    assert shell("compile", "model.py", "--block", "#1", "--freestanding", "-o", "one").status == 0
    make("one", "DEBUG=1")
    Path("console.txt").write_text(console := launch("one").stdout)
    assert "self-test passed" in console
    assert shell("trace", "one/block.opsched", "--compare", "console.txt").status == 0


def test_a_named_project(shell, saved):
    saved("vectors")
    assert "libnpu.a" in shell("compile", "model.opsched", "--name", "npu").out
    assert "opsched_call_npu_main(" in Path("model/npu_model.h").read_text()
    ended = shell("compile", "model.opsched", "--name", "a b")
    assert (ended.status, "cannot name an export 'a b'" in ended.err) == (2, True)
