"""Work that any scheduler can run, and what comes back from it."""

import math
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

from seatrial.scripts import exports
from seatrial.text import last

LARGEST_SCRIPT = 64_000  # bytes, with the environment; it travels as one command-line argument
_LARGEST_QUOTED = 120_000  # Linux takes 131,072 bytes in one argument, and our own lines need the rest


@dataclass(frozen=True)
class Workload:
    """A shell script that runs on several distinct nodes at once, one rank on each.

    Example:
        ranks = launcher.run(Workload('echo "$SEATRIAL_RANK of $SEATRIAL_SIZE"', nodes=2, gpus=1))

    Each rank finds its number, from 0, in `SEATRIAL_RANK`, the number of ranks in `SEATRIAL_SIZE`, and the host
    name or address of rank 0 in `SEATRIAL_FIRST`.

    Attributes:
        script: POSIX shell text.
        nodes: how many nodes, or their names in the order of their ranks.
        gpus: GPUs on each node. They are reserved within `gpu_budget`, so the check needs no `gpu(needs=...)`.
        env: variables to export to the script.
        within: seconds for the script, once it has started. By default `timeouts.start`.
        patience: seconds to wait behind other people's work. By default the profile's deadlines apply.
        purpose: a short word, for the names of jobs and pods and for messages.
        image: the container image, where there are containers. By default the profile's.
        wrapped: whether it runs under the profile's `wrapper`, where there is one.
        list_gpus: whether each rank first lists the GPUs that it sees. By default, only if it asks for any.
        exclusive: whether it holds its nodes whole, with no one else's work beside it, where the scheduler can do so.
        between_nodes: whether its ranks use the fabric, so that they get what the profile says that this needs.

    Raises:
        ValueError: an attribute makes no sense.
    """

    script: str
    nodes: int | Sequence[str] = 1
    gpus: int = 0
    env: Mapping[str, str] = field(default_factory=dict)
    within: float | None = None
    patience: float | None = None
    purpose: str = "work"
    image: str | None = None
    wrapped: bool = True
    list_gpus: bool | None = None
    exclusive: bool = False
    between_nodes: bool = False

    def __post_init__(self) -> None:
        self._check_nodes()
        if not isinstance(self.gpus, int) or self.gpus < 0:
            raise ValueError(f"gpus is a whole number of GPUs for each node, not {self.gpus!r}")
        if self.within is not None and not (isinstance(self.within, Real) and 0 < self.within < math.inf):
            raise ValueError(f"within is a number of seconds above 0, not {self.within!r}")
        if self.patience is not None and not (isinstance(self.patience, Real) and self.patience >= 0):
            raise ValueError(f"patience is a number of seconds, 0 or more, not {self.patience!r}")
        for name, text in (("script", self.script), ("purpose", self.purpose), ("image", self.image or "")):
            if not isinstance(text, str):
                raise ValueError(f"{name} is one string, not a {type(text).__name__}")
        self._check_script()

    def _check_nodes(self) -> None:
        if isinstance(self.nodes, str):
            raise ValueError(f"nodes is a count or a list of names; write nodes=[{self.nodes!r}]")
        if not isinstance(self.nodes, int | Collection) or not all(isinstance(n, str) and n for n in self.names):
            raise ValueError(f"nodes is a count or a list of names, not {self.nodes!r}")
        if self.size < 1 or len(set(self.names)) < len(self.names):
            raise ValueError("a workload needs at least one node, and names each node once")

    def _check_script(self) -> None:
        for name in self.env:
            if not re.fullmatch(r"(?!SEATRIAL_(RANK|SIZE|FIRST)$)[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"env cannot set {name!r}: it is not a variable name, or seatrial sets it")
        text = "".join([self.script, *map(str, self.env.values())])
        if "\0" in text or len(text.encode()) > LARGEST_SCRIPT:
            raise ValueError(f"a script and its environment are text of at most {LARGEST_SCRIPT:,} bytes, without NUL")
        if (quoted := len(shlex.quote(exports(self.env) + self.script).encode())) > _LARGEST_QUOTED:
            raise ValueError(
                f"the script and its environment have too many single quotes: quoted for a shell, they take {quoted:,} "
                f"bytes, and the limit is {_LARGEST_QUOTED:,}"
            )

    @property
    def names(self) -> tuple[str, ...]:
        """The named nodes; none if the workload takes any."""
        return () if isinstance(self.nodes, int) else tuple(self.nodes)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self.nodes if isinstance(self.nodes, int) else len(self.nodes)


@dataclass(frozen=True)
class RankResult:
    """How the script ended on one node. An exit code other than 0 raises nothing.

    Attributes:
        node: the scheduler's name for the node.
        gpus: the UUIDs of the cards that the script could use, by `nvidia-smi -L` and `CUDA_VISIBLE_DEVICES`.
    """

    node: str
    stdout: str
    stderr: str
    exit_code: int
    rank: int = 0
    gpus: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the exit code is 0."""
        return self.exit_code == 0

    def __str__(self) -> str:
        words = last_words(self.stderr.strip() or self.stdout)
        return f"the script exited with code {self.exit_code} on {self.node}" + (f": {words}" if words else "")


def last_words(output: str) -> str:
    """The end of `output`, for a message. Secrets are masked before it is cut."""
    return last(output.strip(), 400)
