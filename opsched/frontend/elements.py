"""ONNX's types of elements and of tensors."""

from onnx import TensorProto, TypeProto, helper

from opsched.dsl import dtypes
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError, UnsupportedError

NARROW: dict[int, str] = {
    **dict.fromkeys((TensorProto.INT4, TensorProto.INT2), "int8"),
    **dict.fromkeys((TensorProto.UINT4, TensorProto.UINT2), "uint8"),
    **dict.fromkeys((TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E4M3FNUZ), "float32"),
    **dict.fromkeys((TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E5M2FNUZ), "float32"),
    **dict.fromkeys((TensorProto.FLOAT8E8M0, TensorProto.FLOAT4E2M1), "float32"),
}
"""Types that only weights may have, each with a type of the DSL that holds all its values."""


class NarrowWeightError(UnsupportedError):
    """Stands for such a weight. An operator that only reads its values may take `widened`."""

    def __init__(self, code: int, widened: Tensor) -> None:
        kind = TensorProto.DataType.Name(code).lower()
        super().__init__(f"a weight of {kind} may go only to DequantizeLinear or Cast")
        self.widened = widened


def dtype_of(code: int) -> str:
    """The DSL's name for a `TensorProto.DataType`."""
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ShapeError(f"{code} is not an element type")
    name = helper.tensor_dtype_to_np_dtype(code).name
    if name not in dtypes.BITS:
        raise UnsupportedError(f"no element type {TensorProto.DataType.Name(code).lower()}")
    return name


def type_of(tensor: Tensor | None) -> TypeProto:
    """A symbolic dimension is called by its formula. An omitted input has an empty type."""
    if tensor is None:
        return TypeProto()
    code = helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(tensor.dtype))
    shape = [int(dim) if dim.is_constant else str(dim) for dim in tensor.dims]
    return helper.make_tensor_type_proto(code, shape)
