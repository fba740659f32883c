"""What to write in place of the names of TVM's tensor expressions that opsched lacks."""

_SCHEDULE = 'opsched.Module(inputs, outputs).get_op_schedule("main", tensor)'
_THREADS = "s[tensor].parallel(axis); there is no GPU target"
_INSTRUCTION = "vdevice.Instruction, whose Operands have the scopes, strides and alignments"
_AUTOMATIC = "no steps at all, or s.auto(): schedules are automatic"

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
        "tag_scope": "leaving it out: no rule reads tags",
    },
    "ops": dict.fromkeys(("generic", "x86", "arm_cpu", "cuda"), _AUTOMATIC)
    | {"testing": "dsl.evaluate(tensor, inputs), the NumPy reference"},
    "a stage": {
        **dict.fromkeys(("bind", "env_threads", "set_store_predicate"), _THREADS),
        "storage_align": "transform_layout, with a map that leaves gaps between rows",
        "rolling_buffer": "store_at(stage, axis), at a loop outside that of compute_at",
    },
    "a schedule": {
        "normalize": "leaving it out: lowering needs no such step",
        "create_group": "compute_at on each stage of the group",
        "outputs": "s.stages, which has the producers first",
    },
    "an executable": {
        "time_evaluator": "exe.time(*inputs), the median seconds of a call",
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
