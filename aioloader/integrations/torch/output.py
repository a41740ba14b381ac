"""What is done to a batch in the loader's own process."""

import warnings
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from aioloader.outputs.base import Output


class Pinning(Output):
    """Make it after the workers have started, since it may initialise the accelerator."""

    def __init__(self, wanted: bool, translated: bool) -> None:
        self._translated, self._device = translated, None
        if not wanted:
            return
        accelerator = torch.get_device_module()
        if accelerator in (torch.cpu, torch.mps) or not accelerator.is_available():
            message = "pin_memory=True has no effect, since no accelerator here can use it."
            warnings.warn(message, stacklevel=2)
        else:
            self._device = accelerator.current_device()

    def convert(self, batch: Any) -> Any:
        if self._translated:  # torch's collation makes a list of a tuple
            batch = list(map(torch.from_numpy, batch))
        if self._device is None:
            return batch
        torch.get_device_module().set_device(self._device)  # or this thread would use the first
        return pin_memory(batch)
