"""`opsched devices`."""

import json
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
from npu import changed, npu
from PIL import Image

from opsched import vdevice
from opsched.cli.sheet import data_sheet

TOY = r"""
from opsched import dsl
from opsched.vdevice import *

PAD = 'a<b> & "c"\\N'

def copy(name, source, target):
    x = dsl.placeholder((8,), "int8", name="x")
    y = dsl.compute((8,), lambda i: x[i], name="y")
    return Instruction(name, Operand(y, target), [Operand(x, source)], family="dma_copy")

memories = [Memory(PAD, 0, 64)]
instructions = [copy("<in>", DRAM, PAD), copy("out\n", PAD, DRAM)]
device = VDevice("[b]toy", [VPE(memories, [Unit("dma")], instructions)])
"""


@pytest.fixture
def devices(shell):
    Path("toy.py").write_text(TOY)
    return partial(shell, "devices")


def texts(path):
    return {"".join(e.itertext()) for e in ElementTree.parse(path).iterfind(".//{*}text")}


def test_the_list(devices):
    status, text, _ = devices()
    assert status == 0
    assert [line.split()[0] for line in text.splitlines()] == ["device", *vdevice.names()]
    assert "array=8, lanes=32" in text
    listed = {entry["name"]: entry for entry in json.loads(devices("--json")[1])}
    assert listed["cim"]["parameters"]["arrays"] == 4
    assert listed["cim"]["primitives"] == ["pin"]


def test_a_device_that_cannot_be_built_is_still_listed(devices, monkeypatch):
    monkeypatch.setitem(vdevice.registry._registered, "needy", lambda size: None)
    status, text, _ = devices()
    assert status == 0
    assert "missing a required argument: 'size'" in text


def test_a_data_sheet_says_what_the_compiler_makes_of_each_instruction():
    sheet = data_sheet(npu())
    chosen = {item["name"]: item["chosen"] for item in sheet["instructions"]}
    assert chosen["mm_acc"] == "automatically, for matrix products"
    assert chosen["maxpool"] == "automatically, for pooling"
    assert sheet["instructions"][-1]["meaning"] == "y[i, j] = max(x[i, r, s, j] for r < kh, s < kw)"
    assert sheet["rescaling"] == "requant (high, low, multiplier, shift, sum_bias)"
    assert data_sheet(changed(npu(), without=["requant"]))["rescaling"].startswith("the host")


def test_a_data_sheet(devices, golden):
    golden("cli/sheet.txt", devices("toy.py")[1])
    Path("wide.toml").write_text('preset = "rocc8"\noperand_blocks = 2')
    sheet = json.loads(devices("--target", "wide.toml", "--json")[1])
    assert {m["name"]: m["size"] for m in sheet["memories"]}["weight"] == 128


@pytest.mark.parametrize("name", vdevice.names())
def test_every_preset_is_described_and_drawn(name, devices):
    device = vdevice.get(name)
    names = [*device.memories, *device.instructions]
    sheet = devices(name)[1]
    assert sheet.startswith(name)
    assert all(word in sheet for word in names)
    assert json.loads(devices(name, "--json", "-o", "it.svg")[1])["name"] == name
    assert {"DRAM", *device.memories} <= texts("it.svg")


def test_names_stay_text_in_pictures(devices):
    assert devices("toy.py", "-o", "new/toy.svg") == (0, "Wrote new/toy.svg\n", "")
    assert {'a<b> & "c"\\N', "<in>", r"'out\n'", "[b]toy"} <= texts("new/toy.svg")
    devices("toy.py", "-o", "toy.PNG")
    with Image.open("toy.PNG") as picture:
        assert picture.format == "PNG"


def test_a_check(devices):
    status, text, errors = devices("toy.py", "--check")
    assert (status, errors) == (0, "")
    assert text.startswith("[b]toy has no problems\n")
    Path("toy.py").write_text(TOY.replace("0, 64)", "0, 64), Memory('spare', 64, 8)"))
    status, text, errors = devices("toy.py", "--check")
    assert (status, text) == (2, "")
    assert "spare: no chain of instructions brings data to it" in errors
    status, text, _ = devices("toy.py", "--check", "--json")
    report = json.loads(text)
    assert (status, report["ok"], report["problems"][0]["subject"]) == (2, False, "spare")


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        (["rock8"], (), "no device named 'rock8'"),
        (["none.json"], (), "cannot read the device file none.json"),
        (["-o", "all.svg"], (), "a picture shows one device"),
        (["cpu", "-o", "cpu.txt"], (), "try: a name that ends in .svg"),
        (["cpu", "-o", "toy.py/cpu.svg"], (), "cannot save to"),
        (["cpu", "--target", "cim"], (), "give one device"),
        (["toy.py"], ("import dsl", "import dls"), "toy.py:2: ImportError"),
        (
            ["toy.py", "--check"],
            ("0, 64)", "0, 64), Memory('b', 60, 8)"),
            "and b overlap at 0x3c",
        ),
        (
            ["toy.py", "--check"],
            ("family=", "encoding=[Word(1, [Field(1, 0, 8), Field(2, 4, 8)])], family="),
            "toy.py:10: the fields of 1 and 2 overlap at bit 4",
        ),
    ],
)
def test_a_mistake_is_one_message_and_status_2(arguments, change, message, devices):
    if change:
        Path("toy.py").write_text(TOY.replace(*change))
    status, text, errors = devices(*arguments)
    assert (status, text) == (2, "")
    assert errors.startswith("opsched: ")
    assert message in errors
