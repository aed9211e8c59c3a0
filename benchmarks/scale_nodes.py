"""What a simulated node of 8 GPUs prints on a visit: as long as a real node's answer, and as unlike its peers'."""

import json
import random
import re
import time
import uuid
import zlib
from pathlib import Path

GPUS, LINKS, PORTS = 8, 18, 10
FAULTS = ("ECC", "hot", "narrow", "missing", "NVLink", "Xid", "port", "compute", "driver")
BUILDS = (("NVIDIA H100 80GB HBM3", 81559), ("NVIDIA H200", 143771))

_CARD = Path(__file__).with_name("scale_card.xml").read_text(encoding="utf-8")
_COUNTERS = (
    *("counters/link_downed", "counters/link_error_recovery", "counters/local_link_integrity_errors"),
    *("counters/excessive_buffer_overrun_errors", "counters/symbol_error", "counters/port_rcv_errors"),
    *("hw_counters/rnr_nak_retry_err", "hw_counters/roce_slow_restart"),
)


def state_of(node: str, night: int) -> str:
    """One of `FAULTS` for 1% of the nodes, `down` for 0.5%, `busy` for 2%, or nothing. Each night has its own."""
    draw = zlib.crc32(f"{night} {node}".encode())
    rank = draw % 200
    return FAULTS[draw // 200 % len(FAULTS)] if rank < 2 else "down" if rank < 3 else "busy" if rank < 7 else ""


def build_of(node: str) -> tuple[str, int]:
    """Its cards' model and memory."""
    return BUILDS[zlib.crc32(node.encode()) % 10 < 3]


def answer(node: str, fault: str, script: str) -> str:
    """The output of `script`, which is a visit in the frame of a rank."""
    own, (model, memory) = random.Random(node), build_of(node)
    build = {"model": model, "memory": memory, "driver": "570.133.20" if fault == "driver" else "580.65.06"}
    cards = [_card(own, slot) | build for slot in range(GPUS - (fault == "missing"))]
    cards[-1] |= {"ECC": {"uncorrected": 2}, "hot": {"core": 91, "headroom": -4}, "narrow": {"width": 8}}.get(fault, {})
    titles = [f"GPU {card['slot']}: {model} (UUID: {card['uuid']})\n" for card in cards]
    uptime, now = own.uniform(1e4, 1e7), int(time.time())
    old_log = f"[{uptime / 2:.6f}] NVRM: Xid (PCI:0000:18:00): 31, pid=4021, MMU Fault" * (own.random() < 0.2)
    new_log = f"\n[{uptime + 2:.6f}] NVRM: Xid (PCI:0000:18:00): 119, pid=77, Timeout waiting for GSP"
    errors, ports = _link_errors(own, titles), _ports(own, slow=fault == "port")
    host = f"Kernel: 6.8.0-{own.choice((60, 60, 60, 57))}-generic\nCPUs: 224\n"
    parts = {
        "before-uptime": f"{uptime:.2f} 1.00",
        "before-ports": ports,
        "before-errors": errors,
        "before-log": old_log,
        "before-switches": "",
        "began": now,
        "grant": f"granted: {GPUS}\nnamed: \nfiles: {' '.join(f'/dev/nvidia{slot}' for slot in range(GPUS))}",
        "host": f"{host}MemTotal:       {2113929216 - 4 * own.randrange(9000)} kB",
        "report": _report(cards),
        "compute": _probe(cards, wrong=fault == "compute"),
        "ended": now,
        "after-uptime": f"{uptime + 5:.2f} 1.00",
        "after-ports": ports,
        "links": _links(titles, one_down=fault == "NVLink"),
        "after-errors": errors,
        "topology": _topology(len(cards)),
        "after-log": old_log + new_log * (fault == "Xid"),
        "after-switches": "",
    }
    return framed(script, "".join(f"\n@seatrial begin {k}\n{v}\n@seatrial end {k} 0\n" for k, v in parts.items()))


def framed(script: str, printed: str) -> str:
    """What a rank's frame makes of a script that has `printed` this and exited with 0."""
    mark = re.findall(r"mark=(seatrial-\w+)", script[:1000])[0]
    return f"\n@{mark} stdout\n{printed}\n@{mark} end\n\n@{mark} stderr\n\n@{mark} exit 0\n@{mark} end\n"


def _card(own: random.Random, slot: int) -> dict[str, object]:
    def number(least: int, most: int, share: float = 1) -> int:
        return least + int(own.random() * (most - least)) if own.random() < share else 0

    core, used, corrected, clock = number(26, 48), number(0, 5), number(1, 900, 0.1), 345 + 15 * number(0, 110)
    return {
        "slot": slot,
        "bus": f"{0x18 + 0x1D * slot:02X}",
        "width": 16,
        "uuid": f"GPU-{uuid.UUID(int=own.getrandbits(128))}",
        "serial": number(165 * 10**10, 166 * 10**10),
        "pdi": f"{own.getrandbits(64):016x}",
        "guid": f"{own.getrandbits(64):016x}",
        "vbios": "96.00.99.00.01" if number(1, 2, 0.02) else "96.00.D0.00.02",
        "used": used,
        "free": 81079 - used,
        "second": number(10000, 59999) / 1000,
        "flush": number(50000, 130000),
        "capped": number(0, 10**9),
        "sent": number(300, 4000),
        "received": number(300, 1000),
        "replays": number(1, 60, 0.05),
        "corrected": corrected,
        "ever_corrected": corrected + number(1, 5000, 0.3),
        "uncorrected": 0,
        "remapped": number(1, 3, 0.01),
        "core": core,
        "headroom": 87 - core,
        "memory_temp": core + number(2, 9),
        "watts": number(6500, 12500) / 100,
        "watts_now": number(6500, 12500) / 100,
        "memory_watts": number(2000, 4500) / 100,
        "clock": clock,
        "video": clock * 3 // 4,
    }


def _report(cards: list[dict[str, object]]) -> str:
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n<nvidia_smi_log>\n'
        f"<timestamp>{time.ctime()}</timestamp>\n<driver_version>{cards[0]['driver']}</driver_version>\n"
        f"<cuda_version>13.0</cuda_version>\n<attached_gpus>{len(cards)}</attached_gpus>\n"
        + "\n".join(map(_CARD.format_map, cards))
        + "\n</nvidia_smi_log>"
    )


def _probe(cards: list[dict[str, object]], *, wrong: bool) -> str:
    events: list[dict[str, object]] = [{"event": "started"}, {"event": "counted", "count": len(cards)}]
    for card in cards:
        problem = "the kernel ran, and 32 of 8192 results are wrong" * (wrong and card is cards[-1])
        about = {"device": card["slot"], "uuid": card["uuid"]}
        events += [{"event": "trying", **about}, {"event": "tried", **about, "problem": problem}]
    return "\n".join(map(json.dumps, [*events, {"event": "ended"}]))


def _links(titles: list[str], *, one_down: bool) -> str:
    text = "".join(title + "".join(f"\t Link {link}: 26.562 GB/s\n" for link in range(LINKS)) for title in titles)
    return text.replace("26.562 GB/s", "<inactive>", one_down)


def _link_errors(own: random.Random, titles: list[str]) -> str:
    lines = []
    for title in titles:
        lines.append(title)
        for link in range(LINKS):
            crc = own.randrange(300) if own.random() < 0.03 else 0
            lines.append(f"\t Link {link}: Replay Errors: 0\n\t Link {link}: Recovery Errors: 0\n")
            lines.append(f"\t Link {link}: CRC Errors: {crc}\n")
    return "".join(lines)


def _topology(count: int) -> str:
    cards, ports = [f"GPU{number}" for number in range(count)], [f"NIC{number}" for number in range(PORTS)]
    rows = [["", *cards, *ports, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"]]
    for name in (*cards, *ports):
        ways = ["NV18" if name in cards and other in cards else "SYS" for other in (*cards, *ports)]
        ways[len(rows) - 1] = " X "
        rows.append([name, *ways, *(("0-55,112-167", "0", "N/A") if name in cards else ())])
    return "\n".join(map("\t".join, rows))


def _ports(own: random.Random, *, slow: bool) -> str:
    """Eight ports for the GPUs and two for storage, in the order in which `head` is given their files."""
    rates = ["400 Gb/sec (4X NDR)"] * (GPUS - slow) + ["200 Gb/sec (2X NDR)"] * (PORTS - GPUS + slow)
    files: dict[str, list[object]] = {"state": ["4: ACTIVE"] * PORTS, "phys_state": ["5: LinkUp"] * PORTS}
    files |= {"rate": [*rates], "link_layer": ["InfiniBand"] * PORTS}
    files |= {name: [own.randrange(14) if own.random() < 0.1 else 0 for _ in rates] for name in _COUNTERS}
    said = [(port, f"ports/1/{name}", value) for name, values in files.items() for port, value in enumerate(values)]
    said += [(port, f"device/net/ib{port}/operstate", "up") for port in range(PORTS)]
    return "\n".join(f"==> /sys/class/infiniband/mlx5_{port}/{path} <==\n{value}\n" for port, path, value in said)
