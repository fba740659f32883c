"""What to write in place of the names of TVM's tensor expressions that opsched lacks."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from opsched.errors import UnsupportedError

_P = ParamSpec("_P")
_R = TypeVar("_R")

_SCHEDULE = 'opsched.Module(inputs, outputs).get_op_schedule("main", tensor)'
_THREADS = "s[tensor].parallel(axis); there is no GPU target"
_INSTRUCTION = "vdevice.Instruction, whose Operands have the scopes, strides and alignments"
_AUTOMATIC = "no steps at all, or s.auto(): schedules are automatic"
_NO_TAGS = "leaving it out: no rule reads tags"
_CHANNELS_FIRST = "ops.transpose around the operator that has its channels first"

_INSTEAD = {
    "opsched": {
        "te": "from opsched import dsl as te",
        "topi": "from opsched import ops as topi",
        "tir": "opsched.dsl for expressions, and vdevice.Instruction for intrinsics",
        "build": "opsched.Module(inputs, outputs).compile()",
        "lower": f"{_SCHEDULE}.lower()",
        "nd": "NumPy arrays, as they are",
        **dict.fromkeys(("cpu", "device", "target"), 'opsched.Module(..., target="cpu")'),
        **dict.fromkeys(("autotvm", "auto_scheduler", "meta_schedule"), "opsched.optimize(mod)"),
        "register_func": "dsl.extern(shape, inputs, function), with the function itself",
        "relay": "opsched.from_onnx(model)",
        "const": "dsl.const",
        "testing": "numpy.testing, and dsl.evaluate for a reference",
    },
    "dsl": {
        "create_schedule": _SCHEDULE,
        "create_prim_func": "opsched.Module(inputs, outputs)",
        "thread_axis": _THREADS,
        **dict.fromkeys(("decl_tensor_intrin", "decl_buffer"), _INSTRUCTION),
        **dict.fromkeys(
            ("call_packed", "call_extern", "call_pure_extern", "hybrid", "extern_primfunc"),
            "dsl.extern, with a Python function or a dsl.CFunction",
        ),
        "Select": "dsl.if_then_else",
        "Cast": "value.astype(dtype)",
        **dict.fromkeys(("IntImm", "FloatImm", "convert"), "dsl.const, or the Python number"),
        "infinity": "dsl.max_value(dtype)",
        "likely": "the condition by itself",
        **dict.fromkeys(("ComputeOp", "PlaceholderOp"), "op.input_tensors, empty for inputs"),
        "SpecializedCondition": "s.specialize",
        "AXIS_SEPARATOR": "leaving it out: memory is flat",
        "gradient": "a compute of your own for each derivative",
        "tag_scope": _NO_TAGS,
    },
    "ops": dict.fromkeys(("generic", "x86", "arm_cpu", "cuda"), _AUTOMATIC)
    | dict.fromkeys(("transform", "math", "reduction"), "the same function in opsched.ops itself")
    | {f"fast_{name}": f"ops.{name}" for name in ("exp", "erf", "tanh")}
    | dict.fromkeys(("shape", "ndarray_size"), "tensor.shape, and ops.from_scalars for a tensor")
    | {
        "testing": "dsl.evaluate(tensor, inputs), the NumPy reference",
        "image": "ops.resize, ops.grid_sample or ops.affine_grid",
        "layout_transform": "ops.transpose and ops.reshape, or a stage's transform_layout",
        "scatter": "ops.scatter_elements",
        "tensordot": "ops.einsum",
    },
    "nn": dict.fromkeys(("conv2d_nhwc", "conv2d_hwcn", "depthwise_conv2d_nhwc"), _CHANNELS_FIRST)
    | dict.fromkeys(("conv2d_NCHWc", "conv2d_winograd_nchw"), "conv2d_nchw: schedules choose these")
    | {
        "add": "ops.add",
        "matmul": "ops.matmul",
        "fast_softmax": "softmax",
        "mirror_pad": "ops.border_pad",
        "upsampling": "ops.resize",
    },
    "a tensor": {"axis": "tensor.op.axis", "same_as": "a is b"},
    "an operation": {"tag": _NO_TAGS, "attrs": _NO_TAGS, "same_as": "a is b"},
    "extern": dict.fromkeys(("in_buffers", "out_buffers"), "leaving it out: arrays are dense"),
    "take": {
        "mode": "ops.clip or ops.floor_mod on the indices; one out of range is an error",
        "batch_dims": "ops.gather_nd",
    },
    "topk": {"ret_type": "one of the two results", "dtype": "ops.cast on the indices"},
    "strided_slice": {"slice_mode": "begin + size as each end"},
    "a stage": {
        **dict.fromkeys(("bind", "env_threads", "set_store_predicate"), _THREADS),
        "storage_align": "transform_layout, with a map that leaves gaps between rows",
        "rolling_buffer": "store_at(stage, axis), at a loop outside that of compute_at",
    },
    "a schedule": {
        "normalize": "leaving it out: lowering needs no such step",
        "create_group": "compute_at on each stage of the group",
        **dict.fromkeys(("outputs", "stage_map"), "s.stages, which has the producers first"),
    },
    "an executable": {
        "time_evaluator": "exe.time(*inputs), the median seconds of a call",
        "entry_name": "calling it, or exe.time(*inputs)",
        **dict.fromkeys(("get_source", "imported_modules"), "exe.source"),
        "export_library": "exe.save(path), or exe.export(folder) for C",
    },
    "a target": {
        **dict.fromkeys(("llvm", "c"), 'target="cpu", or vdevice.get("cpu", isa=...)'),
        "ext_dev": 'target="rocc8", or a VDevice that describes your accelerator',
    },
    "a pragma": dict.fromkeys(("auto_unroll_max_step", "unroll_explicit"), "unroll(axis)")
    | dict.fromkeys(("import_llvm", "import_c"), "an Instruction with a vdevice.CCall"),
}


def instead_of(owner: str, name: object) -> str | None:
    """What does the job of TE's `name`, if TE has one on such an owner."""
    return _INSTEAD[owner].get(name) if isinstance(name, str) else None


def with_pointer(message: str, owner: str, name: str) -> str:
    """The message about a missing name, and the way out if the name is TE's."""
    fix = instead_of(owner, name)
    return f"{message}\n  try: {fix}" if fix else message


def missing_from(module: str, name: str) -> AttributeError:
    message = f"module {module!r} has no attribute {name!r}"
    return AttributeError(with_pointer(message, module.rpartition(".")[2], name))


def absent(owner: str, name: str) -> property:
    """An attribute that only says what replaces it. A `__getattr__` would slow all the others."""

    def refuse(_: object) -> None:
        raise AttributeError(with_pointer(f"{owner} has no attribute {name!r}", owner, name))

    return property(refuse)


def without_keywords(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Refuses the keywords that only TE's function of this name has, and says what to write."""

    @wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        for word in keywords:
            if fix := instead_of(function.__name__, word):
                raise UnsupportedError(f"{function.__name__} takes no {word}=\n  try: {fix}")
        return function(*arguments, **keywords)

    return call
