"""The ways a check can end other than by passing. Each message is written for an operator."""


class Trouble(Exception):
    """Something to tell the operator: what happened, and what to try, and the node that it concerns, if one."""

    def __init__(self, reason: str, *, hint: str = "", node: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.node = node


class Failed(Trouble):
    """The behaviour was seen to be broken."""


class DidNotStart(Failed):
    """Work was not started, though nothing stood in its way."""


class DidNotFinish(Failed):
    """Work started, and then ran past its deadline or was killed."""


class Unreachable(Failed):
    """The system does not answer, or does not accept our credentials."""


class Transient(Unreachable):
    """A call failed in a way that may pass. `waiting` tries again; anywhere else it is a failure."""


class Blocked(Trouble):
    """The behaviour could not be tried: no room, no permission, a prerequisite is missing."""


class Busy(Blocked):
    """Other people's work got there first, or displaced ours."""


class NotAllowed(Blocked):
    """The site refused our request, or does not let our work onto that node."""


class NotApplicable(Trouble):
    """The profile does not declare the system or feature."""


class BadInput(Trouble):
    """A profile, a command line or a file is wrong. No cluster has been touched."""


class Interrupted(BaseException):
    """The run was told to stop. Not an `Exception`, so that no handler in a check swallows it."""
