"""Names for the native module's stub."""

from typing import Any, TypeAlias

# A NumPy array, a rondo.Tensor, or anything else with DLPack or the buffer protocol.
Array: TypeAlias = Any
# "f32", "float32", np.float32 or torch.float32, and so on.
DTypeLike: TypeAlias = Any
# "cpu", "cuda", "cuda:1", or an object that prints as one of those, such as a torch.device.
DeviceLike: TypeAlias = Any
