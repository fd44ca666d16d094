"""Running an ONNX graph that has several branches, such as a network's two stages. Nothing here needs torch."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

_IDLE_SIDE = 48  # [pixels] The side of the images in an empty batch. It is large enough for any of our convolutions.
_TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int8)": np.int8, "tensor(int64)": np.int64}


class Graph:
    """It opens its file only when it is first used, and pickles as that file's bytes, so that it can go to a worker."""

    def __init__(self, file: bytes) -> None:
        self.file = file

    @cached_property
    def _session(self) -> "InferenceSession":
        import onnxruntime  # It takes a while to import, and a worker that only simulates does without it.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # Its batches are small, and faults are raised.
        options.enable_mem_pattern = False  # It would plan the memory again for each new size of batch.
        return onnxruntime.InferenceSession(self.file, options, ["CPUExecutionProvider"])

    @cached_property
    def _empty(self) -> dict[str, np.ndarray]:
        """An empty batch for each input."""
        batches = {}
        for each in self._session.get_inputs():
            sides = [side if isinstance(side, int) else _IDLE_SIDE for side in each.shape[1:]]
            batches[each.name] = np.zeros((0, *sides), _TYPES.get(each.type))
        return batches

    @property
    def metadata(self) -> Mapping[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def run(self, outputs: Sequence[str], inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """ONNX wants all of a graph's inputs, so those of the other branches get empty batches."""
        given = {name: np.ascontiguousarray(each, self._empty[name].dtype) for name, each in inputs.items()}
        return list(self._session.run(list(outputs), self._empty | given))

    def stack(self, name: str, values: np.ndarray) -> np.ndarray:
        """Run a branch from the input `NAME` to the output `NAME.out`, on images or on the last axis of any array."""
        is_image = self._empty[name].ndim > 2
        (result,) = self.run([f"{name}.out"], {name: values if is_image else values.reshape(-1, values.shape[-1])})
        return result if is_image else result.reshape(*values.shape[:-1], result.shape[-1])

    def __reduce__(self) -> tuple[object, ...]:
        return _opened, (self.file,)


@lru_cache(maxsize=2)
def _opened(file: bytes) -> Graph:
    """A worker gets the same weights with each of an epoch's jobs, and in fine-tuning a rival's. It opens each once."""
    return Graph(file)
