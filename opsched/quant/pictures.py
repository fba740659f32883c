"""A folder of pictures as samples, prepared as image classifiers usually want them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.dsl import dtypes
from opsched.dsl.tensor import Tensor
from opsched.errors import Error, ShapeError

_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class Pictures:
    """Each picture in `path`, a folder or a file, as `(pixel * scale - mean) / std`.

    It is stretched to `size`, a (height, width) that the model's input gives by default. With
    `resize`, its shorter side gets that length, and then its middle is cut out. Channels come first
    or last, as the input has them, and in reverse with `bgr`. An integer input takes the pixels.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    size: tuple[int, int] | None = None
    resize: int | None = None
    scale: float = 1 / 255
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    bgr: bool = False

    @property
    def files(self) -> list[Path]:
        path = Path(self.path)
        if not path.exists():
            raise Error(f"cannot read {path}: there is no such file or folder")
        if not path.is_dir():
            return [path]
        found = (p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES and p.name[0] != ".")
        if not (files := sorted(found)):
            raise ShapeError(f"there are no samples in {path}: no pictures, .npy or .npz files")
        return files

    def samples(self, inputs: Mapping[str, Tensor]) -> Iterator[dict[str, NDArray[Any]]]:
        files = self.files
        (name, tensor), *others = inputs.items()
        first = tensor.ndim > 2 and tensor.shape[-3] in _MODES
        if others or tensor.ndim not in (3, 4) or not (first or tensor.shape[-1] in _MODES):
            raise ShapeError(
                f"{self.path} is read as pictures, which need one input with 1 or 3 channels, "
                f"not {', '.join(map(repr, inputs.values()))}"
            )
        if tensor.dtype in ("int8", "bool"):
            raise ShapeError(f"{tensor!r} cannot hold pixels up to 255\n  try: arrays as samples")
        size = self.size or (tensor.shape[-2:] if first else tensor.shape[-3:-1])
        if len(size) != 2 or not all(isinstance(side, int) and side > 0 for side in size):
            raise ShapeError(f"pictures for {tensor!r} need a size=(height, width), not {size}")
        for file in files:
            array = self.read(
                file, (int(size[0]), int(size[1])), int(tensor.dims[-3 if first else -1])
            )
            if dtypes.is_float(tensor.dtype):
                array = self._normalized(array)
            array = array.transpose(2, 0, 1) if first else array
            batch = [max(int(dim.low), 1) for dim in tensor.dims[:-3]]
            whole = np.broadcast_to(array, (*batch, *array.shape))
            yield {name: np.ascontiguousarray(whole, dtypes.to_numpy(tensor.dtype))}

    def read(self, file: Path, size: tuple[int, int], channels: int) -> NDArray[Any]:
        """The pixels, by row, column and channel."""
        from PIL import Image, ImageOps

        if self.resize is not None and self.resize < max(size):
            raise ShapeError(f"resize is {self.resize}, which leaves less than the size {size}")
        try:
            with Image.open(file) as opened:
                picture = ImageOps.exif_transpose(opened).convert(_MODES[channels])
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise Error(
                f"cannot read {file}: {getattr(error, 'strerror', None) or error}"
            ) from None
        height, width = size
        whole = (width, height)
        if self.resize is not None:
            zoom = self.resize / min(picture.size)
            whole = round(picture.width * zoom), round(picture.height * zoom)
        left, top = (whole[0] - width) // 2, (whole[1] - height) // 2
        picture = picture.resize(whole, Image.Resampling.BICUBIC)
        pixels = np.asarray(picture.crop((left, top, left + width, top + height)))
        return pixels.reshape(height, width, channels)[..., :: -1 if self.bgr else 1]

    def _normalized(self, pixels: NDArray[Any]) -> NDArray[Any]:
        mean, std = np.ravel(self.mean), np.ravel(self.std)
        if not {len(mean), len(std)} <= {1, pixels.shape[-1]} or not std.all():
            raise ShapeError(
                f"mean and std take one number, or one for each of {pixels.shape[-1]} channels, "
                f"and no std is 0: {self.mean}, {self.std}"
            )
        result: NDArray[Any] = (pixels * self.scale - mean) / std
        return result
