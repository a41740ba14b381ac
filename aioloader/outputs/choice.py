"""The options `output` and `device` into an `Output`."""

from typing import Any

from aioloader import arguments, extras
from aioloader.outputs.base import Output


def choose_output(output: str, device: Any, local_rank: int) -> Output:
    if arguments.choice("output", output, ("numpy", "torch", "jax")) == "numpy":
        if device not in (None, "cpu"):
            raise ValueError(
                f'device={device!r} needs output="torch" or "jax": NumPy\'s arrays are on the CPU'
            )
        return Output()
    framework = extras.require(output, output, f'output="{output}"')
    return (_for_torch if output == "torch" else _for_jax)(framework, device, local_rank)


def _for_torch(torch: Any, device: Any, local_rank: int) -> Output:
    from aioloader.outputs.torch import TorchOutput

    if device == "auto":
        # A launcher may show each rank only its own GPU.
        gpus = torch.cuda.is_available() and torch.cuda.device_count()
        device = f"cuda:{local_rank % gpus}" if gpus else "cpu"
    if device is None:
        return TorchOutput()
    if isinstance(device, bool) or not isinstance(device, str | int | torch.device):
        raise _unknown(device)
    try:
        found = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
    except RuntimeError:
        raise _unknown(device) from None
    if found.type != "cuda":
        try:
            torch.empty(0, device=found)
        except Exception as error:  # each back end has its own
            raise _absent(device, "torch", "no such device") from error
        return TorchOutput(found)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (found.index or 0) >= gpus:
        raise _absent(device, "torch", _count(gpus, "CUDA GPU"))
    from aioloader.outputs.cuda import CudaOutput

    index = torch.cuda.current_device() if found.index is None else found.index
    return CudaOutput(torch.device("cuda", index))


def _for_jax(jax: Any, device: Any, local_rank: int) -> Output:
    from aioloader.outputs.jax import JaxOutput

    if device is None:
        return JaxOutput()
    if device == "auto":
        device = jax.local_devices()[local_rank % jax.local_device_count()]
    if isinstance(device, jax.Device):
        return JaxOutput(device.platform, jax.local_devices(backend=device.platform).index(device))
    platform, colon, index = str(device).partition(":")
    if not platform.isalpha() or (colon and not index.isdecimal()):
        raise _unknown(device)
    try:
        present = len(jax.local_devices(backend=platform))
    except RuntimeError:
        present = 0
    if int(index or 0) >= present:
        raise _absent(device, "JAX", _count(present, f"{platform} device"))
    return JaxOutput(platform, int(index or 0))


def _count(count: int, noun: str) -> str:
    return f"only {count} {noun}{'s' * (count > 1)}, numbered from 0" if count else f"no {noun}"


def _unknown(device: object) -> ValueError:
    return ValueError(f'device must be such as "cuda", "cuda:1", "cpu" or "auto", not {device!r}')


def _absent(device: object, framework: str, found: str) -> ValueError:
    return ValueError(
        f'device={device!r} is not available: {framework} finds {found}. device="auto" takes a GPU '
        "only if there is one."
    )
