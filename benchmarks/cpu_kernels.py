"""The CPU kernels that are benchmarked, scheduled with public primitives for any vector width."""

import numpy as np

import opsched
from opsched import dsl, ops


def lanes_and_registers(mod, dtype="float32"):
    processor = mod.target.processor
    return processor.vector_bytes // np.dtype(dtype).itemsize, processor.vector_registers


def sgemm(rows, columns, depth):
    """C = A B. Each thread packs a panel of B, and runs a register tile down all of A."""
    a = dsl.placeholder((rows, depth), name="A")
    b = dsl.placeholder((depth, columns), name="B")
    k = dsl.reduce_axis((0, depth), name="k")
    c = dsl.compute((rows, columns), lambda i, j: dsl.sum(a[i, k] * b[k, j], axis=k), name="C")
    mod = opsched.Module([a, b], [c])
    lanes, registers = lanes_and_registers(mod)
    height, width = 6, lanes * registers // 8

    s = mod.get_op_schedule("main", "C")
    tile = s.cache_write(c, "local")
    panel = s.cache_read(b, "global", [tile])
    io, jo, ii, ji = s[c].tile(*s[c].op.axis, height, width)
    s[c].reorder(jo, io)
    s[c].parallel(jo)
    s[c].unroll(ii)
    s[c].vectorize(ji)
    if isinstance(depth, int):  # only then can the hints be spread over the reduction
        s[c].prefetch(a, io, 1)

    # The zeros past B's last column let the last panel run the same tile as the others.
    _, row, column = s[panel].transform_layout(lambda k, j: (j // width, k, j % width), pad_value=0)
    s[panel].compute_at(s[c], jo)
    s[panel].vectorize(column)
    s[panel].prefetch(b, row, 8)

    ti, tj = s[tile].op.axis
    s[tile].compute_at(s[c], io)
    s[tile].reorder(k, ti, tj)
    s[tile].unroll(ti)
    s[tile].vectorize(tj)
    return mod


def convolution(weights, size):
    """A direct 3x3 convolution with padding 1, from NCHW to NCHW."""
    filters, channels = weights.shape[:2]
    x = dsl.placeholder((1, channels, size, size), name="x")
    w = dsl.constant(weights, name="w")
    padded = ops.pad(x, [0, 0, 1, 1], name="padded")
    c = dsl.reduce_axis((0, channels), name="c")
    dy, dx = (dsl.reduce_axis((0, 3), name=name) for name in ("dy", "dx"))
    y = dsl.compute(
        (1, filters, size, size),
        lambda n, f, i, j: dsl.sum(padded[n, c, i + dy, j + dx] * w[f, c, dy, dx], [c, dy, dx]),
        name="y",
    )
    mod = opsched.Module([x], [y])
    lanes, registers = lanes_and_registers(mod)
    block, pixels = 2 * lanes, max(6, registers // 4)

    s = mod.get_op_schedule("main", "y")
    tile = s.cache_write(y, "local")
    packed = s.cache_read(w, "global", [tile])
    s[packed].transform_layout(lambda f, c, dy, dx: (f // block, c, dy, dx, f % block), pad_value=0)

    n, f, i, j = s[y].op.axis
    fo, fi = s[y].split(f, factor=block)
    io, ii = s[y].split(i, factor=7)
    s[y].reorder(n, io, fo, ii, fi, j)
    s[y].parallel(io)
    s[y].vectorize(j)

    _, tb, ti, tj, tf = s[tile].transform_layout(
        lambda n, f, i, j: (n, f // block, i, j, f % block)
    )
    jo, ji = s[tile].split(tj, factor=pixels)
    s[tile].compute_at(s[y], ii)
    s[tile].reorder(tb, ti, jo, c, dy, dx, ji, tf)
    s[tile].unroll(ji)
    s[tile].vectorize(tf)

    s[padded].compute_at(s[y], io)
    s[padded].vectorize(s[padded].op.axis[3])
    return mod


def blur(height, width):
    """A 3x3 box blur of uint16, as a pass along rows and one along columns, by tiles."""
    image = dsl.placeholder((height + 2, width + 2), "uint16", name="image")
    across = dsl.compute(
        (height + 2, width),
        lambda y, x: (image[y, x] + image[y, x + 1] + image[y, x + 2]) // 3,
        name="across",
    )
    down = dsl.compute(
        (height, width),
        lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) // 3,
        name="down",
    )
    mod = opsched.Module([image], [down])
    lanes, _ = lanes_and_registers(mod, "uint16")

    s = mod.get_op_schedule("main", "down")
    yo, xo, yi, xi = s[down].tile(*s[down].op.axis, 16, min(lanes, 16))
    s[down].parallel(yo)
    s[down].unroll(yi)
    s[down].vectorize(xi)
    y, x = s[across].op.axis
    s[across].compute_at(s[down], xo)
    s[across].unroll(y)
    s[across].vectorize(x)
    return mod
