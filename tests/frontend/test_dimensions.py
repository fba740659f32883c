"""Symbolic dimensions: their names, `shapes=`, shape subgraphs and what a graph implies."""

import numpy as np
import pytest
from onnx_text import assert_matches_peer, parsed, stages

import opsched
from opsched import dsl
from opsched.errors import ShapeError, UnsupportedError
from opsched.frontend.importer import import_model

CACHE = """(float[past] old, float[seq] new, float["{}"] mask) => (float[] y) {{
    all = Concat<axis = 0>(old, new)
    y = Mul(all, mask) }}"""
CONSTANTS = """<int64 i0 = {0}, int64 i1 = {1}, int64[1] zero = {0}, int64[1] one = {1},
    int64[1] two = {2}, int64[1] less = {-1}, int64[1] most = {9223372036854775807},
    float[6] table = {1, 2, 3, 4, 5, 6}, float half = {0.5}, float odd = {0.7}>"""


def shaped(inputs, body):
    return parsed(f"({inputs}) => (float[] y) {CONSTANTS} {{ {body} }}")


def spelled(tensors):
    return [" ".join(map(str, tensor.dims)) for tensor in tensors]


def zeros(*lengths):
    return [np.zeros(length, "float32") for length in lengths]


@pytest.mark.parametrize("name", ["past + seq", "total", "past + 1"])
def test_a_dimension_that_is_a_sum_is_checked_at_the_call(name):
    """Whether its name says so, or only the graph does, or its name says something else."""
    model = parsed(CACHE.format(name))
    assert_matches_peer(model, [(3,), (2,), (5,)], [(0,), (4,), (4,)])
    with pytest.raises(ShapeError, match=r"mask is 6.* past \+ seq = 5, with past = 3 and seq = 2"):
        opsched.from_onnx(model).compile()(*zeros(3, 2, 6))


@pytest.mark.parametrize(
    "name", ["batch-size", "n / 2", "n ** 9", "print('x')", "n.m", "1 +", "\0"]
)
def test_other_names_are_only_names(name):
    model = parsed("(float[n] a, float[m] b) => (float[] y) { y = Concat<axis = 0>(a, b) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = name
    assert import_model(model).inputs[1].dims[0].name == name


def test_dimensions_with_no_name_are_unrelated():
    model = parsed('(float[?, -1, "?", "?"] x) => (float[] y) { y = Neg(x) }')
    assert len(set(import_model(model).inputs[0].dims)) == 4


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ({"past": 3}, ["3", "seq", "seq + 3"]),
        ({"old": (3,), "new": [None]}, ["3", "seq", "seq + 3"]),
        ({"old": ("seq",), "mask": ("2 * seq",)}, ["seq", "seq", "seq * 2"]),
        ({"seq": dsl.var("s", max=4), "past": np.int64(0)}, ["0", "s", "s"]),
    ],
)
def test_shapes_fixes_dimensions(shapes, expected):
    assert spelled(import_model(parsed(CACHE.format("past + seq")), shapes).inputs) == expected


def test_shapes_bounds_a_dimension():
    exe = opsched.from_onnx(parsed(CACHE.format("total")), shapes={"seq": (1, 4)}).compile()
    assert exe(*zeros(1, 4, 5)).shape == (5,)
    with pytest.raises(ShapeError, match="seq"):
        exe(*zeros(1, 5, 6))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"batch": 1}, r"no shape for an input \(x\) and no value for a dimension \(n\)"),
        ({"x": 3}, "no shape for an input"),
        ({"x": (1,)}, r"has the shape \('n', 2\), not \(1,\)"),
        ({"x": (1, 3)}, r"has the shape \('n', 2\), not \(1, 3\)"),
        ({"n": -1}, "must be from 0"),
        ({"n": 2**60}, "must be from 0"),
        ({"n": 1.5}, "must be an integer"),
        ({"n": (4, 2)}, "below its min"),
        ([1, 2], "is a dict"),
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(ShapeError, match=message):
        import_model(parsed("(float[n, 2] x) => (float[] y) { y = Neg(x) }"), shapes)


def test_an_input_of_unknown_rank_needs_a_shape():
    model = parsed("(float[] x) => (float[] y) { y = Neg(x) }")
    with pytest.raises(ShapeError, match="no shape for its input 'x'"):
        import_model(model)
    assert spelled(import_model(model, {"x": (2, "n")}).outputs) == ["2 n"]


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("p = ReduceProd(s)  y = Reshape(x, p)", "m * n"),
        ("t = Concat<axis = 0>(less, n, one)  y = Reshape(x, t)", "m n 1"),
        ("p = Size(x)  q = Div(p, n)  t = Concat<axis = 0>(q, less)  y = Reshape(x, t)", "m n"),
        (
            """t = Concat<axis = 0>(n, less, less)  c = Equal(t, less)
            w = Where(c, one, t)  y = Expand(x, w)""",
            "n n m",
        ),
        ("y = Slice(x, zero, n, zero)", "n m"),
        ("y = Slice(x, zero, most, one)", "n m"),
        ("t = Concat<axis = 0>(one, n)  y = Tile(x, t)", "n m * n"),
        ("t = Concat<axis = 0>(n, zero, zero, two)  y = Pad(x, t)", "n * 2 m + 2"),
        (
            """f = Cast<to = 1>(s)  h = Mul(f, half)  g = Ceil(h)  t = Cast<to = 7>(g)
            y = ConstantOfShape(t)""",
            "(n + 1) // 2 (m + 1) // 2",
        ),
        (
            """k = Gather(s, i1)  r = Range(i0, k, i1)  l = Gather(r, less)  t = Add(l, two)
            y = ConstantOfShape(t)""",
            "m + 1",
        ),
    ],
)
def test_shape_subgraphs_give_plain_dimensions(body, shape):
    model = shaped("float[n, m] x", f"s = Shape(x)  n = Shape<end = 1>(x)  {body}")
    assert spelled(assert_matches_peer(model, [(2, 3)], [(5, 1)]).outputs) == [shape]
    assert list(stages(model)) == ["y"]


def test_a_size_is_also_data():
    body = "s = Shape(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  h = Gather(r, i0)  y = Div(x, h)"
    assert_matches_peer(shaped("float[n, m] x", body), [(2, 3)], [(9, 1)], compiled=True)


def test_a_size_that_rounds_as_a_float_must_be_fixed():
    body = "s = Shape(x)  f = Cast<to = 1>(s)  g = Mul(f, odd)  t = Cast<to = 7>(g)"
    model = shaped("float[n] x", f"{body}  y = ConstantOfShape(t)")
    with pytest.raises(UnsupportedError, match="no integer formula of sizes; try shapes="):
        import_model(model)
    assert import_model(model, {"n": 10}).outputs[0].shape == (7,)


def test_a_slice_of_a_table_bounds_the_size_that_it_is_added_to():
    model = shaped("float[n] x", "s = Shape(x)  t = Slice(table, zero, s)  y = Add(x, t)")
    assert_matches_peer(model, [(0,)], [(6,)])
    assert spelled(stages(model)["t"].outputs) == ["n"]
    with pytest.raises(ShapeError, match="is 7, above its max of 6"):
        opsched.from_onnx(model).compile()(*zeros(7))


def test_a_slice_between_two_sizes_is_plain_and_checked():
    body = "p = Shape(old)  s = Shape(x)  e = Add(p, s)  t = Slice(table, p, e)  y = Add(x, t)"
    model = shaped("float[past] old, float[n] x", body)
    assert_matches_peer(model, [(0,), (2,)], [(4,), (2,)])
    assert spelled(stages(model)["t"].outputs) == ["n"]
    with pytest.raises(ShapeError, match="out of range"):
        opsched.from_onnx(model).compile()(*zeros(5, 2))


def test_a_slice_that_nothing_ties_still_clamps():
    model = shaped("float[n] x", "s = Shape(x)  y = Slice(table, one, s)")
    assert_matches_peer(model, [(0,)], [(3,)], [(9,)])


def test_the_last_row_broadcasts_over_every_length():
    model = shaped("float[n, 2] x", "t = Slice(x, less, most)  y = Sub(x, t)")
    assert_matches_peer(model, [(1, 2)], [(5, 2)])


def test_two_symbolic_dimensions_that_meet_must_be_equal():
    model = shaped("float[n] a, float[m] b", "y = Add(a, b)")
    exe = opsched.from_onnx(model).compile()
    assert exe([1, 2], [3, 4]).tolist() == [4, 6]
    for lengths in [(2, 3), (3, 2), (3, 1), (0, 2)]:
        with pytest.raises(ShapeError, match="dimension 0 of b"):
            exe(*zeros(*lengths))
    assert spelled(import_model(model, {"m": 1}).outputs) == ["n"]


def test_a_need_that_has_no_solution_is_checked_at_the_call():
    model = shaped("float[n] x", "t = Concat<axis = 0>(less, two)  y = Reshape(x, t)")
    exe = opsched.from_onnx(model).compile()
    assert exe([1, 2, 3, 4]).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ShapeError, match="leaves over from x is 1"):
        exe([1])


def test_a_rank_may_not_depend_on_a_size():
    model = shaped("float[n, 1, 3] x", "y = Squeeze(x)")
    with pytest.raises(UnsupportedError, match="depends on whether n is 1"):
        import_model(model)
    assert spelled(import_model(model, {"n": 1}).outputs) == ["3"]
    assert spelled(import_model(model, {"n": (2, None)}).outputs) == ["n 3"]


def test_no_size_is_bounded_when_other_sizes_would_do_too():
    body = "s = Shape<end = 1>(x)  k = Min(s, two)  t = Concat<axis = 0>(k, less)"
    model = shaped("float[n, 3] x, float[m, 3] z", f"{body}  r = Reshape(x, t)  y = Neg(r)")
    assert_matches_peer(model, [(1, 3), (1, 3)], [(4, 3), (1, 3)])
    model = shaped("float[n] x, float[m] z", "t = Slice(x, zero, two)  y = Add(t, z)")
    assert_matches_peer(model, [(1,), (1,)], [(5,), (2,)])


@pytest.mark.parametrize(
    "ends",
    ["half, f, whole", "naught, f, half", "naught, h, whole", "half, q, whole", "f, h, back"],
)
def test_a_range_of_floats_keeps_the_fractions_of_its_ends(ends):
    model = parsed(f"""(float[n] x) => (float[?] y)
        <float naught = {{0}}, float half = {{0.5}}, float whole = {{1}}, float two = {{2}},
        float back = {{-0.75}}> {{
        s = Size(x)  f = Cast<to = 1>(s)  h = Mul(f, half)  q = Div(f, two)  y = Range({ends})
    }}""")
    assert_matches_peer(model, [(0,)], [(1,)], [(4,)], [(7,)], compiled=ends == "half, f, whole")
