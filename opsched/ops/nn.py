"""The operators that topi keeps in `topi.nn`, so that its code ports."""

from typing import TYPE_CHECKING

from opsched import te_names
from opsched.ops.activations import leaky_relu, prelu, relu, softplus
from opsched.ops.losses import nll_loss
from opsched.ops.normalization import layer_norm, lrn, rms_norm
from opsched.ops.padding import pad
from opsched.ops.products import batch_matmul, dense
from opsched.ops.shapes import depth_to_space, flatten, space_to_depth
from opsched.ops.softmaxes import log_softmax, softmax
from opsched.ops.topi_layers import (
    adaptive_pool,
    batch_norm,
    conv1d,
    conv2d,
    conv2d_nchw,
    depthwise_conv2d_nchw,
    global_pool,
    group_norm,
    instance_norm,
)
from opsched.ops.topi_layers import group_conv as conv3d_ncdhw
from opsched.ops.topi_layers import group_conv as group_conv2d_nchw
from opsched.ops.topi_layers import pool as pool1d
from opsched.ops.topi_layers import pool as pool2d
from opsched.ops.topi_layers import pool as pool3d
from opsched.ops.topi_layers import transposed_conv as conv1d_transpose_ncw
from opsched.ops.topi_layers import transposed_conv as conv2d_transpose_nchw
from opsched.ops.topi_layers import transposed_conv as conv3d_transpose_ncdhw
from opsched.ops.topi_layers import transposed_conv as group_conv2d_transpose_nchw

__all__ = [
    "adaptive_pool",
    "batch_matmul",
    "batch_norm",
    "conv1d",
    "conv1d_transpose_ncw",
    "conv2d",
    "conv2d_nchw",
    "conv2d_transpose_nchw",
    "conv3d_ncdhw",
    "conv3d_transpose_ncdhw",
    "dense",
    "depth_to_space",
    "depthwise_conv2d_nchw",
    "flatten",
    "global_pool",
    "group_conv2d_nchw",
    "group_conv2d_transpose_nchw",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "lrn",
    "nll_loss",
    "pad",
    "pool1d",
    "pool2d",
    "pool3d",
    "prelu",
    "relu",
    "rms_norm",
    "softmax",
    "softplus",
    "space_to_depth",
]

if not TYPE_CHECKING:  # a type checker would take every name for an attribute

    def __getattr__(name: str) -> object:
        raise te_names.missing_from(__name__, name)
