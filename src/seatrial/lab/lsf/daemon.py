"""Serves the stand-in's commands on a Unix socket in the lab's private folder."""

import contextlib
import marshal
import signal
import socketserver
import sys
import threading
from pathlib import Path

from seatrial.lab.home import is_broken
from seatrial.lab.lsf.cluster import Cluster
from seatrial.lab.lsf.commands import LIM_COMMANDS, Call, answer

TICK = 1.0  # seconds between looks at the clock while there are jobs; all else is acted on at once


def serve(folder: Path, gpu_programs: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # started in the background it is ignored, and jobs would inherit that
    cluster = Cluster(folder / "spool", gpu_programs)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            if not (request := self.rfile.read()):
                return
            call = Call(*marshal.loads(request))
            while is_broken("lsf-mbatchd-frozen") and call.argv[0] not in LIM_COMMANDS:
                threading.Event().wait(0.2)
            with cluster.changed:
                reply = answer(cluster, call)
                cluster.changed.notify()
            with contextlib.suppress(OSError):
                self.wfile.write(marshal.dumps(reply))

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 128

    server = Server(str(folder / "socket"), Handler)
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
    with cluster.changed:
        while True:
            cluster.schedule()
            cluster.changed.wait(TICK if cluster.unfinished() else None)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
