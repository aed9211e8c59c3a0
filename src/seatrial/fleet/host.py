"""What a visit shows of the machine around the cards."""

import re
from dataclasses import dataclass

from seatrial import scripts


@dataclass
class Host:
    """What could not be read is empty or None.

    Attributes:
        clock: the least and the most seconds by which its clock can be ahead of the runner's.
    """

    memory_mib: int | None = None
    cpus: int | None = None
    kernel: str = ""
    clock: tuple[float, float] | None = None


def read_host(output: str | scripts.Parts, *, sent: float, received: float) -> Host:
    """`sent` and `received` are the runner's times before the script was submitted and after its output was read.

    The script may have waited in a queue, and its output may have been read late. All that is sure is that it began
    after `sent` and ended before `received`, so the clock's offset is a range, which delays widen and never shift.
    """
    text = scripts.part(output, "host")
    if text.status is None:
        return Host()
    kibibytes = _found(r"MemTotal: *(\d{1,15}) kB", text.text)
    cpus = _found(r"CPUs: (\d{1,6})", text.text)
    began, ended = _time(output, "began"), _time(output, "ended")
    clock = (int(ended or began) - received, int(began) + 1 - sent) if began else None  # `date` drops the fraction
    return Host(
        int(kibibytes or 0) // 1024 or None, int(cpus or 0) or None, _found(r"Kernel: (\S{1,100})", text.text), clock
    )


def gibibytes(mebibytes: float) -> str:
    """Rounded, since a kernel keeps back a little more or less after each boot."""
    return f"{round(mebibytes / 1024, 1 if mebibytes < 10240 else 0):g} GiB"


def _time(output: str | scripts.Parts, name: str) -> str:
    said = scripts.part(output, name)
    return _found(r"(\d{1,12})", said.text) if said.status == 0 else ""


def _found(line: str, text: str) -> str:
    match = re.search(f"^{line}$", text, re.MULTILINE)
    return match[1] if match else ""
