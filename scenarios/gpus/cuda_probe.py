# ruff: noqa: F401, UP031, UP004, UP035
"""Runs a kernel on each visible GPU through the CUDA driver API, and checks every result.

    python cuda_probe.py "$(cat mix.ptx)"

It needs Python 2.7 or 3 with ctypes, and the driver: no toolkit, no packages. It prints one JSON object a line, each
flushed, so that a hang or a crash inside the driver still shows how far it came.
"""

import ctypes
import json
import os
import struct
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

MYPY = False
if MYPY:
    from typing import Any, Dict, List

BLOCKS = 256  # more than any card has multiprocessors
THREADS = 32
FACTOR = 2654435761
MASK = 0x5EA7121A

# The `_v2` names are the ones with 64-bit sizes and addresses; the plain ones still exist, and are 32-bit.
SIGNATURES = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid": [c_void_p, c_int],
    "cuCtxCreate_v2": [POINTER(c_void_p), c_uint, c_int],
    "cuCtxDestroy_v2": [c_void_p],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuLaunchKernel": [c_void_p] + [c_uint] * 7 + [c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}  # type: Dict[str, List[Any]]


class CudaError(Exception):
    pass


class Cuda(object):
    def __init__(self):
        # type: () -> None
        try:
            self.library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise CudaError("the CUDA driver library cannot be loaded: %s" % error)  # noqa: B904

    def call(self, name, *arguments):
        # type: (str, *Any) -> None
        status = self._status(name, *arguments)
        if status:
            text = c_char_p()
            self._status("cuGetErrorName", status, byref(text))
            raise CudaError("%s failed with %s (%d)" % (name, (text.value or b"an error").decode(), status))

    def _status(self, name, *arguments):
        # type: (str, *Any) -> int
        function = getattr(self.library, name, None)
        if function is None:
            raise CudaError("libcuda.so.1 has no %s" % name)
        function.argtypes, function.restype = SIGNATURES[name], c_int
        return int(function(*arguments))


def uuid_of(cuda, device):
    # type: (Cuda, c_int) -> str
    """As nvidia-smi spells it; for a MIG device, its card's. Empty with drivers from before CUDA 9.2."""
    raw = (ctypes.c_ubyte * 16)()
    try:
        cuda.call("cuDeviceGetUuid", raw, device)
    except CudaError:
        return ""
    digits = "".join("%02x" % byte for byte in raw)
    return "-".join(["GPU", digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])


def compute(cuda, ptx):
    # type: (Cuda, bytes) -> None
    """Run the kernel in the current context, on random input, so that stale memory cannot pass for a result."""
    count = BLOCKS * THREADS
    size = 4 * count
    given = os.urandom(size)
    module, kernel, data, factor = c_void_p(), c_void_p(), c_uint64(), c_uint(FACTOR)
    cuda.call("cuModuleLoadData", byref(module), ptx)
    cuda.call("cuModuleGetFunction", byref(kernel), module, b"mix")
    cuda.call("cuMemAlloc_v2", byref(data), size)
    cuda.call("cuMemcpyHtoD_v2", data, ctypes.create_string_buffer(given, size), size)
    parameters = (c_void_p * 2)(ctypes.addressof(data), ctypes.addressof(factor))
    cuda.call("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    cuda.call("cuCtxSynchronize")
    results = (c_uint * count)()
    cuda.call("cuMemcpyDtoH_v2", results, data, size)

    inputs = struct.unpack("=%dI" % count, given)
    wrong = sum(results[i] != ((inputs[i] * FACTOR + i) & 0xFFFFFFFF) ^ MASK for i in range(count))
    if wrong:
        raise CudaError("the kernel ran, and %d of %d results are wrong" % (wrong, count))


def try_device(cuda, device, ptx):
    # type: (Cuda, c_int, bytes) -> str
    """What went wrong, or an empty string. Destroying the context frees all that was made in it."""
    context = c_void_p()
    problem = ""
    try:
        cuda.call("cuCtxCreate_v2", byref(context), 0, device)
        compute(cuda, ptx)
    except CudaError as error:
        problem = str(error)
    try:
        if context:
            cuda.call("cuCtxDestroy_v2", context)
    except CudaError as error:
        problem = problem or str(error)
    return problem


def say(**facts):
    # type: (**Any) -> None
    sys.stdout.write(json.dumps(facts) + "\n")
    sys.stdout.flush()


def main(ptx, most):
    # type: (bytes, int) -> None
    """`most` is how many cards are ours, or 0 for all. If more are visible, none is touched: some are not ours."""
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the driver would leave the compiled kernel in the home folder
    say(event="started")
    try:
        cuda, count, device = Cuda(), c_int(), c_int()
        cuda.call("cuInit", 0)
        cuda.call("cuDeviceGetCount", byref(count))
        say(event="counted", count=count.value)
        for ordinal in range(0 if 0 < most < count.value else count.value):
            cuda.call("cuDeviceGet", byref(device), ordinal)
            uuid = uuid_of(cuda, device)
            say(event="trying", device=ordinal, uuid=uuid)
            say(event="tried", device=ordinal, uuid=uuid, problem=try_device(cuda, device, ptx))
    except CudaError as error:
        say(event="failed", problem=str(error))
    say(event="ended")


if __name__ == "__main__":
    main(sys.argv[1].encode("ascii") + b"\n", int(sys.argv[2]) if len(sys.argv) > 2 else 0)
