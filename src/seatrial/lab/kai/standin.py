"""The stand-in's process. Arguments: the folder of the lab's Kubernetes, the webhooks' port."""

import asyncio
import contextlib
import logging
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from aiohttp import web

from seatrial.lab.kai import admission, binder, controllers, grouper, names, operators
from seatrial.lab.kai.model import Cluster
from seatrial.lab.kai.scheduler import Scheduler
from seatrial.lab.kai.view import View
from seatrial.lab.kubernetes import credentials
from seatrial.lab.kubernetes.api import ApiError, connect
from seatrial.lab.kubernetes.objects import Object, dig, labels_of, name_of

BREATH = 0.02  # lets changes that come together be seen together
PERIOD = 1.0  # for what only time changes: delays, grace periods, and writes that failed

log = logging.getLogger(__name__)


def work(view: View, schedulers: dict[str, Scheduler]) -> Iterator[Awaitable[object]]:
    """The writes that each running component has to make, given what the cluster now holds."""
    cluster = _cluster(view, lambda _: True)
    components = {
        names.OPERATOR: controllers.operate(view),
        names.GROUPER: grouper.work(view),
        names.BINDER: binder.work(view),
        names.GROUP_CONTROLLER: controllers.account_for_groups(view, cluster),
        names.QUEUE_CONTROLLER: controllers.account_for_queues(view, cluster),
    }
    for shard in view.shards:  # last, since a scheduler tries things out on `cluster`
        components[view.scheduler_of(shard)] = schedulers[name_of(shard)].work(shard, _seen_by(view, shard, cluster))
    yield from controllers.collect_garbage(view)
    yield from operators.work(view)
    for component, writes in components.items():
        if view.is_up(component):
            try:
                yield from writes
            except Exception:
                log.exception("%s failed", component)


def _seen_by(view: View, shard: Object, whole: Cluster) -> Cluster:
    """The nodes, queues and pod groups with the shard's label or, for the default shard, without that label."""
    label = str(view.setting("global", "nodePoolLabelKey", default=names.POOL_LABEL))

    def sees(item: Object) -> bool:
        return bool(labels_of(item).get(label) == (dig(shard, "spec", "partitionLabelValue") or None))

    return whole if all(map(sees, (*view.nodes, *view.queues, *view.groups))) else _cluster(view, sees)


def _cluster(view: View, sees: Callable[[Object], bool]) -> Cluster:
    return Cluster(
        nodes=filter(sees, view.nodes),
        queues=filter(sees, view.queues),
        groups=filter(sees, view.groups),
        pods=view.pods,
        classes=view.classes,
        bind_requests=view.bind_requests,
        scheduler_name=view.scheduler_name,
        topologies=view.topologies,
    )


async def _attempt(write: Awaitable[object]) -> None:
    try:
        await write
    except ApiError as error:
        if error.status not in (404, 409):
            log.warning("%s", error)
    except Exception:
        log.exception("a write failed")  # one odd object must not stop the scheduling of the rest


async def serve(folder: Path, port: int) -> None:
    async with connect(folder / "system.kubeconfig") as api, asyncio.TaskGroup() as tasks:
        view = View(api)
        schedulers: dict[str, Scheduler] = defaultdict(lambda: Scheduler(view))
        for mirror in view.mirrors.values():
            tasks.create_task(mirror.follow())
        runner = web.AppRunner(admission.application(view), access_log=None)
        await runner.setup()
        context = credentials.server_context(folder, callers_need_certificate=False)
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(view.changed.wait(), PERIOD)
            await asyncio.sleep(BREATH)
            view.changed.clear()
            if view.in_step:
                await asyncio.gather(*map(_attempt, list(work(view, schedulers))))


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2])))
