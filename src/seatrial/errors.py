"""The ways a check can end other than by passing. Each message is written for an operator."""

from collections.abc import Iterable, Mapping


class Trouble(Exception):
    """Something to tell the operator: what happened, and what to try, and the node that it concerns, if one."""

    def __init__(self, reason: str, *, hint: str = "", node: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.node = node


class Failed(Trouble):
    """The behaviour was seen to be broken."""


class NodesFailed(Failed):
    """These nodes are at fault, and nothing else is wrong. They stand as failed, and waivers of nodes apply.

    Example:
        raise NodesFailed("gpu-3 has no /data", nodes=["gpu-3"], hint="Check the mount.")

    Args:
        nodes: their names, or a mapping from each name to what is wrong with that node.
        shortfall: what the check has left unproven besides. If all the nodes are waived, it is blocked for that.
    """

    def __init__(
        self, reason: str, *, hint: str = "", node: str = "", nodes: Iterable[str] = (), shortfall: str = ""
    ) -> None:
        super().__init__(reason, hint=hint, node=node)
        self.nodes = list(dict.fromkeys(filter(None, [node, *([nodes] if isinstance(nodes, str) else nodes)])))
        if odd := [name for name in self.nodes if not isinstance(name, str)]:
            raise TypeError(f"nodes takes the names of nodes, such as result.node, and not a {type(odd[0]).__name__}")
        self.shortfall = shortfall
        self._reasons = dict(nodes) if isinstance(nodes, Mapping) else {}

    def reason_for(self, node: str) -> str:
        """What is wrong with one of the nodes."""
        return own if isinstance(own := self._reasons.get(node), str) and own else self.reason


class DidNotStart(Failed):
    """Work was not started, though nothing stood in its way."""


class DidNotFinish(Failed):
    """Work started, and then ran past its deadline or was killed."""


class Unreachable(Failed):
    """The system does not answer, or does not accept our credentials."""


class Transient(Unreachable):
    """A call failed, perhaps only temporarily. `waiting` tries again; anywhere else it is a failure."""


class Blocked(Trouble):
    """The behaviour could not be tried: no room, no permission, a prerequisite is missing."""


class Busy(Blocked):
    """Other people's work got there first, or displaced ours."""


class NotAllowed(Blocked):
    """The site refused our request, or does not let our work onto that node."""

    by_design = False
    """The node is set aside for other work, so the refusal is no surprise."""


class CannotRun(NotAllowed):
    """The work cannot run as it is written, for want of an image or a program. A node whose peers can is at fault."""


class NotApplicable(Trouble):
    """The profile does not declare the system or feature."""


class BadInput(Trouble):
    """A profile, a command line or a file is wrong. No cluster has been touched."""


class Interrupted(BaseException):
    """The run was told to stop. Not an `Exception`, so that no handler in a check swallows it."""
