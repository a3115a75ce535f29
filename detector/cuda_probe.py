"""Tests whether PyTorch can use a GPU. Run as a module, it prints the result for each GPU as JSON."""

import functools
import warnings

import msgspec
import torch

REINSTALL_COMMANDS = "`make install TORCH=default` in a clone, or `uv tool install --reinstall` without --torch-backend"


@functools.cache
def find_gpu_problem(index: int) -> str:
    """Return why GPU `index` cannot be used, with a remedy, or an empty string if it works."""
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} is built without CUDA. Install one with it: {REINSTALL_COMMANDS}"
    try:
        # PyTorch lists a GPU even if this build has no code for it, so only running a kernel is conclusive.
        with warnings.catch_warnings(action="ignore"):
            _run_kernel(torch.device("cuda", index))
    except (RuntimeError, AssertionError) as error:
        return _describe_kernel_error(str(error).strip().partition("\n")[0])
    return ""


def _run_kernel(device: torch.device) -> None:
    ones = torch.ones(1, 1, 4, 4, device=device)
    torch.nn.functional.conv2d(ones, ones).item()


def _describe_kernel_error(cause: str) -> str:
    build = f"PyTorch {torch.__version__}"
    if "out of memory" in cause:  # The GPU works, and is only busy.
        return ""
    if "no kernel image" in cause or "ARCH_MISMATCH" in cause:
        # There has been no CUDA 12 build since PyTorch 2.15, and CUDA 13 dropped the cards before Turing.
        architectures = ", ".join(torch.cuda.get_arch_list()) or "sm_75 and later"
        return f"{build} has no code for this GPU, only for {architectures}. No build supports cards before Turing."
    if "too old" in cause or "driver version is insufficient" in cause:
        return f"The NVIDIA driver is too old for {build}. Update it to one for CUDA {torch.version.cuda}."
    return f"{build} cannot use the GPU: {cause}"


if __name__ == "__main__":
    # This import fails if torchvision was built for another torch, which is the most common installation error.
    import torchvision  # noqa: F401

    problems = [find_gpu_problem(index) for index in range(max(1, torch.cuda.device_count()))]
    print(msgspec.json.encode([str(torch.__version__), problems]).decode())
