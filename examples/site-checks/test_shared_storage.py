"""Shared storage is mounted, writable and fast enough on each node.

    SHARED_FOLDER=/shared/scratch seatrial run --site staging --also ours -k shared_storage

A pod sees the storage only if the profile mounts it:

    kubernetes:
      pod_spec: {volumes: [{name: shared, persistentVolumeClaim: {claimName: shared}}]}
      container_spec: {volumeMounts: [{name: shared, mountPath: /shared}]}
"""

import os

import pytest

from seatrial import Fleet, NodesFailed, NotApplicable, RankResult, evidence, for_each_scheduler

# A folder on the storage, in which the user of our jobs may write.
FOLDER = os.environ.get("SHARED_FOLDER", "")
# Its type, as `df -T` prints it. Where a mount is missing, the folder is often still there, on a local disk.
TYPES = os.environ.get("SHARED_TYPES", "nfs nfs4 lustre gpfs beegfs ceph wekafs").split()
MEGABYTES = 100  # of zeros, so storage that compresses looks faster than it is
SLOWEST = 20  # MB/s. Several nodes write at once, and share the storage's bandwidth
SECONDS = 30  # for one node; then its mount counts as dead

# The file loses its name as soon as it is open, so even a probe that is killed leaves nothing.
PROBE = """
set -e
disk=$(df -PT "$FOLDER")
type=$(echo "$disk" | awk 'NR == 2 {print $2}')
case " $TYPES " in *" $type "*) ;; *) echo "$FOLDER is not mounted: it is on $type, not on one of $TYPES"; exit ;; esac
file=$(mktemp "$FOLDER/.seatrial-XXXXXX")
exec 3>"$file"
rm "$file"
read -r start _ </proc/uptime
dd if=/dev/zero bs=1000000 count="$MEGABYTES" conv=fsync status=none >&3
read -r end _ </proc/uptime
echo "written $start $end"
"""
# On a dead mount even SIGKILL may not end a process. So the script never waits for the probe, only for its output.
SCRIPT = """
(timeout -s KILL "$((LIMIT + 1))" sh -c "$PROBE" </dev/null 2>&1 &) | timeout "$LIMIT" cat
"""
_TIMED_OUT = 124


@for_each_scheduler
@pytest.mark.creates("1 job or pod per node", "1 nameless file per node")
def test_shared_storage(fleet: Fleet) -> None:
    """Each node has the shared storage mounted, and writes to it fast enough."""
    if not FOLDER:
        raise NotApplicable("SHARED_FOLDER is not set")
    env = {"PROBE": PROBE, "FOLDER": FOLDER, "TYPES": " ".join(TYPES), "MEGABYTES": str(MEGABYTES)}
    results = fleet.on_each_node(SCRIPT, all_nodes=True, env=env | {"LIMIT": str(SECONDS)})

    if faults := {result.node: fault for result in results if (fault := judge(result))}:
        raise NodesFailed(
            "\n".join(f"{node}: {fault}" for node, fault in faults.items()),
            nodes=faults,
            hint=f"On such a node, run `findmnt -T {FOLDER}` and read `dmesg`.",
        )


def judge(result: RankResult) -> str:
    """What is wrong with the storage on one node. Empty if nothing is."""
    if result.exit_code == _TIMED_OUT:
        return f"{FOLDER} did not take {MEGABYTES} MB within {SECONDS}s: the mount is dead or very slow"
    match result.stdout.split()[-3:]:
        case ["written", start, end]:
            speed = MEGABYTES / max(float(end) - float(start), 0.01)
            evidence.sample("writing to shared storage", speed, "MB/s", node=result.node)
            return f"writes to {FOLDER} at {speed:,.0f} MB/s, under {SLOWEST:,} MB/s" if speed < SLOWEST else ""
    return (result.stdout + result.stderr).strip() or f"the probe ended with code {result.exit_code} and no output"
