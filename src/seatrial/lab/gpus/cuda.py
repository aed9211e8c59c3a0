"""A stand-in CUDA driver. As `sitecustomize` of the nodes' `python3`, it answers for `libcuda.so.1`.

Its entry points are C function pointers with the driver's signatures, so a caller's ctypes declarations are put to
work, and it interprets the PTX that it is given. It imports nothing of seatrial.
"""

import ctypes
import operator
import os
import re
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

ERRORS = {
    1: b"CUDA_ERROR_INVALID_VALUE",
    3: b"CUDA_ERROR_NOT_INITIALIZED",
    100: b"CUDA_ERROR_NO_DEVICE",
    201: b"CUDA_ERROR_INVALID_CONTEXT",
    500: b"CUDA_ERROR_NOT_FOUND",
    802: b"CUDA_ERROR_SYSTEM_NOT_READY",
}
ARITHMETIC: dict[str, Callable[..., int]] = {
    "mov.u32": int,
    "ld.param.u32": int,
    "ld.param.u64": int,
    "cvta.to.global.u64": int,
    "mad.lo.u32": lambda a, b, c: (a * b + c) & 0xFFFFFFFF,
    "xor.b32": operator.xor,
    "mul.wide.u32": operator.mul,
    "add.u64": operator.add,
    "ld.global.u32": lambda address: c_uint.from_address(address).value,
}
SIGNATURES: dict[str, list[Any]] = {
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
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)],
}


class Driver:
    """One method for each of `SIGNATURES`. It returns an error's number, or None for success."""

    def __init__(self, cards: list[str], *, refusal: int | None = None, miscounts: bool = False) -> None:
        self.cards, self.refusal, self.miscounts = cards, refusal, miscounts
        self.ready = False
        self.device: int | None = None
        self.ptx = ""
        self.memory: list[Any] = []

    def library(self) -> SimpleNamespace:
        def entry(name: str) -> object:
            return ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])(lambda *arguments: self._call(name, arguments))

        return SimpleNamespace(**{name: entry(name) for name in SIGNATURES})

    def _call(self, name: str, arguments: tuple[object, ...]) -> int:
        if not self.ready and name not in ("cuInit", "cuGetErrorName"):
            return 3
        if self.device is None and name.startswith(("cuMem", "cuModule", "cuLaunch", "cuCtxSynchronize")):
            return 201
        try:
            return getattr(self, name)(*arguments) or 0
        except (LookupError, ValueError):
            return 1

    def cuInit(self, flags: int) -> int | None:
        self.ready = bool(self.cards) and not self.refusal
        return None if self.ready else self.refusal or 100

    def cuGetErrorName(self, error: int, name: Any) -> None:
        ctypes.cast(name, POINTER(c_void_p))[0] = ctypes.cast(c_char_p(ERRORS[error]), c_void_p)

    def cuDeviceGetCount(self, count: Any) -> None:
        count[0] = len(self.cards)

    def cuDeviceGet(self, device: Any, ordinal: int) -> None:
        device[0] = range(len(self.cards))[ordinal]

    def cuDeviceGetUuid(self, uuid: int, device: int) -> None:
        ctypes.memmove(uuid, bytes.fromhex(self.cards[device].removeprefix("GPU-").replace("-", "")), 16)

    def cuCtxCreate_v2(self, context: Any, flags: int, device: int) -> None:
        self.device, context[0] = device, id(self)

    def cuCtxDestroy_v2(self, context: int) -> int | None:
        self.device, self.memory = None, []
        return None if context == id(self) else 201

    def cuCtxSynchronize(self) -> None:
        """Kernels have ended by the time that they are launched."""

    def cuModuleLoadData(self, module: Any, image: bytes) -> None:
        self.ptx, module[0] = image.decode(), id(self)

    def cuModuleGetFunction(self, function: Any, module: int, name: bytes) -> int | None:
        function[0] = id(self)
        return None if module == id(self) and f".entry {name.decode()}(" in self.ptx else 500

    def cuMemAlloc_v2(self, address: Any, size: int) -> None:
        self.memory.append(ctypes.create_string_buffer(size))
        address[0] = ctypes.addressof(self.memory[-1])

    def cuMemcpyHtoD_v2(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def cuMemcpyDtoH_v2(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)
        if self.miscounts and self.device == len(self.cards) - 1:
            c_uint.from_address(target + size // 2).value ^= 0x100

    def cuLaunchKernel(self, function: int, *launch: Any) -> None:
        """Run straight-line PTX for all threads in step: each register is a list with one value for each thread."""
        blocks, threads, parameters = launch[0], launch[3], launch[8]
        total = blocks * threads
        values = {
            "%tid.x": list(range(threads)) * blocks,
            "%ctaid.x": [index // threads for index in range(total)],
            "%ntid.x": [threads] * total,
        }
        for place, (bits, name) in enumerate(re.findall(r"\.param \.u(32|64) (\w+)", self.ptx)):
            values[name] = [(c_uint if bits == "32" else c_uint64).from_address(parameters[place]).value] * total
        for operation, operands in re.findall(r"^\s*([a-z][\w.]+) +(.+);", self.ptx, re.MULTILINE):
            target, *names = (name.strip(" []") for name in operands.split(","))
            sources = [values[name] if name in values else [int(name, 0)] * total for name in names]
            if operation == "st.global.u32":
                for address, value in zip(values[target], sources[0], strict=True):
                    c_uint.from_address(address).value = value
            else:
                values[target] = list(map(ARITHMETIC[operation], *sources))


def _of_this_node() -> SimpleNamespace:
    root = Path(__file__).parent.parent
    node = root / "nodes" / os.environ["SEATRIAL_LAB_NODE"]
    if (node / "no-libcuda").exists():
        raise OSError("libcuda.so.1: cannot open shared object file: No such file or directory")
    with os.popen(f"'{root}/bin/nvidia-smi' -L") as listing:
        cards = re.findall(r"GPU-[0-9a-f-]+", listing.read())
    if os.environ.get("NVIDIA_VISIBLE_DEVICES") == "all" and "CUDA_VISIBLE_DEVICES" in os.environ:  # a bare host
        cards = [card for card in cards if card in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
    refusal = 802 if (node / "no-cuda").exists() else None
    return Driver(cards, refusal=refusal, miscounts=(node / "miscounts").exists()).library()


class _Loader(ctypes.CDLL):
    def __new__(cls, name: str | None, *arguments: Any, **options: Any) -> Any:
        return _of_this_node() if name == "libcuda.so.1" else super().__new__(cls)


if __name__ == "sitecustomize":
    vars(ctypes)["CDLL"] = _Loader
