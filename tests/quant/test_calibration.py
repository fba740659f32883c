"""Samples, methods and the table."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from quantizable import Weights, pictures, reference, residual_network

import opsched
from opsched import dsl
from opsched.quant.histograms import Histogram
from opsched.quant.samples import each_sample

RNG = np.random.default_rng(0)


def layer():
    x = dsl.placeholder((dsl.var("n"), 8), name="x")
    return opsched.Module([x], [Weights().dense(x, 4, "y")])


def limit(parts, method, percentile=99.99):
    histogram = Histogram()
    for part in parts:
        histogram.add(part)
    return histogram.range(method, percentile)


def test_bins_grow_with_the_values():
    parts = [RNG.standard_normal(20_000) * size for size in (0, 1e-30, 0.01, 1, 3, 0.5)]
    every = np.concatenate(parts)
    assert limit(parts, "minmax") == (every.min(), every.max())
    expected = np.percentile(np.abs(every[every != 0]), 99)
    assert limit(parts, "percentile", 99) == pytest.approx((-expected, expected), rel=2e-3)


def test_mse_finds_the_least_squared_error():
    values = RNG.laplace(size=200_000)

    def loss(top):
        return np.mean((np.rint(values * 127 / top).clip(-127, 127) * top / 127 - values) ** 2)

    best = min(map(loss, np.linspace(4, np.abs(values).max(), 60)))
    assert loss(max(np.abs(limit([values], "mse")))) < 1.02 * best < loss(np.abs(values).max())


def test_kl_clips_an_outlier_and_keeps_an_even_spread():
    low, high = limit([np.append(np.maximum(RNG.standard_normal(200_000), 0), 60)], "kl")
    assert low == 0
    assert 3 < high < 15
    assert limit([RNG.uniform(0, 1, 200_000)], "kl")[1] > 0.95


def test_memory_does_not_grow_with_the_samples():
    mod = layer()

    def peak(count):
        lengths = (2000 + n * 997 % 2000 if n else 4000 for n in range(count))
        tracemalloc.start()
        opsched.quantize(mod, ({"x": np.ones((n, 8), "float32")} for n in lengths))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    # The samples are 96 MB. What does grow is the executable's bounded cache of sizes.
    assert peak(1000) < peak(10) + 500_000


def test_every_form_of_samples_gives_the_same_table(tmp_path):
    mod, data = residual_network(), RNG.standard_normal((4, 3, 12, 12))
    np.save(tmp_path / "all.npy", data)
    (folder := tmp_path / "folder").mkdir()
    np.savez(folder / "a.npz", x=data[:3], label=np.arange(3))
    np.savez(folder / "b.npz", data[3:])
    forms = [data, data[:, None], {"x": data}, list(data), tmp_path / "all.npy", str(folder)]
    expected = opsched.quantize(mod, ({"x": row[None].astype("float32")} for row in data)).table
    assert all(opsched.quantize(mod, form).table == expected for form in forms)


def test_pictures_are_resized_cropped_and_normalized(tmp_path):
    pixels = RNG.integers(0, 256, (4, 8, 3), dtype="uint8")
    Image.fromarray(pixels).save(tmp_path / "one.PNG")
    (tmp_path / "notes.txt").write_text("no picture")
    source = opsched.Pictures(tmp_path, resize=4, mean=(0.1, 0.2, 0.3), std=0.5, bgr=True)
    expected = (pixels[:, 2:6, ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5
    for shape, order in (((1, 3, 4, 4), (2, 0, 1)), ((dsl.var("n"), 4, 4, 3), (0, 1, 2))):
        (sample,) = each_sample(source, {"x": dsl.placeholder(shape)})
        np.testing.assert_allclose(sample["x"], expected.transpose(order)[None], atol=1e-6)
    (sample,) = each_sample(tmp_path, {"x": dsl.placeholder((1, 4, 8, 3), "uint8")})
    np.testing.assert_array_equal(sample["x"][0], pixels)
    with pytest.raises(opsched.ShapeError, match="cannot hold pixels"):
        list(each_sample(tmp_path, {"x": dsl.placeholder((1, 4, 8, 3), "int8")}))


def test_bad_samples(tmp_path):
    (tmp_path / "bad.npz").write_bytes(b"PK nothing")
    (tmp_path / "bad.png").write_bytes(b"nothing")
    (tmp_path / "empty").mkdir()
    good, flat, picture = np.ones((2, 8), "float32"), layer(), residual_network()
    for mod, samples, message in [
        (flat, None, "cannot calibrate x: there are no samples"),
        (flat, iter([]), "there are no samples"),
        (flat, [good[:0]], "cannot calibrate x: it is empty"),
        (flat, [good, good * np.nan], "cannot calibrate x: sample 2 gives it a NaN"),
        (flat, [{"y": good}], "lacks the input 'x'"),
        (flat, [good[:, :7]], "calibration sample 1"),
        (flat, 3, "not int"),
        (flat, tmp_path / "bad.npz", "cannot read"),
        (flat, tmp_path / "bad.png", "one input with 1 or 3 channels"),
        (picture, tmp_path / "bad.png", "cannot read"),
        (picture, tmp_path / "missing", "no such file"),
        (picture, tmp_path / "empty", "there are no samples in"),
    ]:
        with pytest.raises(opsched.Error, match=message):
            opsched.quantize(mod, samples)


@pytest.mark.parametrize("target", ["rocc8", "gemmini"])
def test_a_saved_table_gives_the_same_integers(tmp_path, target):
    mod, samples = residual_network(), pictures(2)
    q = opsched.quantize(mod, samples, target=target, skip=[0])
    q.table.save(path := tmp_path / "table.toml")
    again = opsched.quantize(mod, target=target, table=path)
    np.testing.assert_array_equal(reference(again, samples[0]), reference(q, samples[0]))


def test_an_edited_table_is_followed(tmp_path):
    (path := tmp_path / "table.toml").write_bytes(
        b"\xef\xbb\xbfformat = 1\r\n[ranges]\r\nx = [-1, 1.27e2]  # by hand\r\n"
    )
    assert "int8(rint(x[i0, i1] * 1.0))" in opsched.quantize(layer(), table=path).graph("import")


def test_any_name_survives_the_file(tmp_path):
    table = opsched.Table({'a "b"\\\n\x7f é😀': (0, 1)}, skip=("[ranges]\n",))
    table.save(tmp_path / "table.toml")
    assert opsched.Table.load(tmp_path / "table.toml") == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 1\n[ranges]\nx = [0, 1]\nother = [0, 1]", "no use for a range of 'other'"),
        ("format = 1", "no range for 'x'"),
        ("format = 1\nskip = ['z']\n[ranges]\nx = [0, 1]", "no layer 'z' to skip"),
        ("format = 1\n[ranges]\nx = [1, 0]", "range of 'x' must be two finite numbers"),
        ("format = 1\n[ranges]\nx = [0, nan]", "range of 'x'"),
        ("format = 1\n[ranges]\nx = [0,5, 1,5]", "range of 'x'"),
        ("format = 1\nskips = []", "unknown field `skips`"),
        ("format = 2", "format"),
        ("x 0 1", "line 1"),
    ],
)
def test_a_table_that_does_not_fit(tmp_path, text, message):
    (path := tmp_path / "table.toml").write_text(text)
    with pytest.raises(opsched.ShapeError, match=message):
        opsched.quantize(layer(), table=path)
