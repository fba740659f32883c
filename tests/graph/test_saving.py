"""A module's definitions in a file."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from quantizable import attention, pictures, reference, residual_network

import opsched
from opsched import dsl, ops, vdevice


def reloaded(mod, folder, **options):
    mod.save(folder / "saved")
    return opsched.load_module(folder / "saved", **options)


def test_a_quantized_module_keeps_its_graph_and_its_target(tmp_path):
    target, (sample,) = vdevice.get("rocc8", lanes=16), pictures(1, (2, 3, 12, 12))
    q = opsched.quantize(residual_network(dsl.var("n", max=4)), global_scale=8.0, target=target)
    again = reloaded(q, tmp_path)
    assert again.target is target or again.target.parameters == target.parameters
    assert again.graph() == q.graph()
    exe = reloaded(q, tmp_path, target="cpu").compile()
    np.testing.assert_array_equal(exe(sample["x"]), reference(q, sample))
    with pytest.raises(opsched.ShapeError):
        exe(np.zeros((5, 3, 12, 12), "float32"))


def test_a_target_that_its_name_does_not_give_is_asked_for(tmp_path):
    x = dsl.placeholder((4,), name="x")
    on = lambda target: opsched.Module([x], [ops.negative(x)], target=target)
    small = vdevice.get("cpu", caches=(1024, 4096))
    assert reloaded(on(small), tmp_path).target.processor.caches == (1024, 4096)
    stock = vdevice.get("virtual")
    for own in (replace(stock, vpes=stock.vpes * 2), replace(stock, primitives={"mine": print})):
        with pytest.raises(opsched.Error, match=r"'virtual \(changed\)'"):
            reloaded(on(own), tmp_path)
        assert reloaded(on(own), tmp_path, target=own).target is own


def test_a_targets_own_operators_are_saved_as_definitions(tmp_path):
    q = opsched.quantize(attention(dsl.var("n", max=64)), target="fpga-vit")
    assert reloaded(q, tmp_path).graph() == q.graph()


@pytest.mark.slow
def test_scans_scatters_and_several_functions(tmp_path):
    x = dsl.placeholder((dsl.var("n", min=1), 4), name="x")
    mod = opsched.Module([x], [ops.cumsum(dsl.stop_fusion(ops.negative(x)), 0)])
    mod.add_function("sorted", [x], [ops.sort(x, 0)])
    exe, data = reloaded(mod, tmp_path).compile(), np.float32([[3, 1, 0, 2], [1, 5, -1, 2]])
    np.testing.assert_array_equal(exe(data), -data.cumsum(0))
    np.testing.assert_array_equal(exe["sorted"](data), np.sort(data, 0))


def test_files_that_cannot_be_loaded(tmp_path):
    x, path = dsl.placeholder((4,), name="x"), tmp_path / "saved"
    opsched.Module([x], [ops.sqrt(x, name="y")]).save(path)
    with pytest.raises(opsched.Error, match="load_module"):
        opsched.load(path)
    whole = path.read_bytes()
    calling = whole[16:].replace(b"sqrt", b"exit")
    for content, message in [
        (whole[:-5], "damaged"),
        (whole[:10], "damaged"),
        (whole[:12] + zlib.crc32(calling).to_bytes(4, "little") + calling, "damaged"),
        (whole[:8] + b"\x09" + whole[9:], "it has format 9"),
        (b"text", "not a file that mod.save wrote"),
    ]:
        path.write_bytes(content)
        with pytest.raises(opsched.Error, match=message):
            opsched.load_module(path)


def test_a_devices_name_is_never_run_as_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("open('ran', 'w').close()")
    x = dsl.placeholder((4,), name="x")
    mod = opsched.Module([x], [ops.relu(x)], target=replace(vdevice.get("cpu"), name="own.py"))
    with pytest.raises(opsched.Error, match="not registered"):
        reloaded(mod, tmp_path)
    assert not (tmp_path / "ran").exists()


def test_an_extern_stage_is_refused(tmp_path):
    x = dsl.placeholder((4,), name="x")
    y = dsl.extern((4,), [x], lambda inputs, outputs: None, name="outside")
    with pytest.raises(opsched.UnsupportedError, match="extern stage outside"):
        opsched.Module([x], [y]).save(tmp_path / "saved")
