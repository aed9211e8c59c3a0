"""The `queue` section."""

from typing import Any, Literal

from pydantic import Field, field_validator

from seatrial import redaction
from seatrial.profile.fields import Duration, FreeForm, HttpUrl, Section, Word
from seatrial.profile.http import HttpSection
from seatrial.secret_rules import is_secret


class QueueOrder(Section):
    """How priorities run, and a request so large that the queue runs only one such task at a time."""

    first: Literal["highest", "lowest"]
    """Which `priority` number goes first."""

    cpu: int | None = Field(default=None, ge=0)
    """The `cpu` of that request. By default, an ordinary task's."""

    memory: int | None = Field(default=None, ge=0)
    """The `memory` of that request. By default, an ordinary task's."""


class QueueSection(HttpSection):
    """The MLumina queue in front of Ray."""

    url: HttpUrl
    """The service's address, such as `http://ray-head.example:8264`."""

    entrypoint: Word | None = None
    """A command of the site's that ends well by itself, such as `python examples/scheduler/test.py`, to use in
    place of our own script wherever any task will do."""

    runtime_env: FreeForm = Field(default_factory=dict)
    """Every task's `runtime_env`, such as `{working_dir: /home/ray/src/mlumina}`."""

    cluster_python: Word = "python"
    """The command that starts Python in a task."""

    priority: int = 1
    """A task's `priority`. The check of their order also uses the next number up."""

    cpu: int = Field(default=1, ge=0)
    """A task's `cpu`."""

    memory: int = Field(default=1, ge=0)
    """A task's `memory`, in the service's unit."""

    task_time: Duration = 3
    """How long our own task lasts when it has to be seen in the list, which is read twice in that time."""

    short_timeout: int = Field(default=5, ge=1)
    """The `timeout`, in seconds, of the task that is meant to overrun it."""

    ray_jobs: bool = True
    """Tasks run as jobs of the cluster at `ray.dashboard`, and are followed there. With `false`, or with no
    dashboard, only the queue's own list is evidence."""

    order: QueueOrder | None = None
    """How priorities run. Without it their order is not checked."""

    @field_validator("runtime_env")
    @classmethod
    def _secrets_are_masked(cls, runtime_env: dict[str, Any]) -> dict[str, Any]:
        variables = runtime_env.get("env_vars")
        if variables is None:
            return runtime_env
        if not isinstance(variables, dict):
            raise ValueError("env_vars must be a mapping of names to values")
        texts = {
            name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in variables.items()
        }
        for name, value in texts.items():
            if is_secret(name, value):
                redaction.register(value)
        return runtime_env | {"env_vars": texts}  # Ray takes only text here
