import contextlib
import datetime
import ipaddress
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from seatrial import cleanup
from seatrial.systems import Systems


@pytest.fixture
def connect(make_run, serve, listen):
    """`connect(sections, *settings)` gives a run's `Systems`, and cleans up after it while the servers still run."""
    made = []

    def make(sections, *settings):
        made.append(Systems(make_run(sections, *settings)))
        return made[-1]

    yield make
    for systems in made:
        cleanup.remove(systems, systems.run.ledger.pending())
        systems.close()


@pytest.fixture
def serve():
    """`serve(answer)` gives the URL of a web server; `answer(request)` returns status, body and perhaps headers."""
    servers = []

    def start(answer, tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                status, body, *headers = answer(self)
                content = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for header in [*headers, ("Content-Length", len(content))]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

            def do_POST(self):
                self.do_GET()

            def do_DELETE(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def listen():
    """`listen(talk)` gives a port on which `talk(connection)` has each connection; with None, nobody accepts."""
    listeners = []

    def start(talk=None):
        listeners.append(listener := socket.create_server(("127.0.0.1", 0)))

        def attend(connection):
            with connection, contextlib.suppress(OSError):
                talk(connection)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=attend, args=(listener.accept()[0],), daemon=True).start()

        if talk:
            threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    yield start
    for listener in listeners:
        listener.shutdown(socket.SHUT_RDWR)
        listener.close()


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def certificate(tmp_path):
    """`certificate(name)` makes a self-signed one for 127.0.0.1, with `.server()` to serve it."""

    def make(name):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        signed = (
            x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .add_extension(x509.BasicConstraints(True, None), True)
            .sign(key, hashes.SHA256())
        )
        pem, cert_file, key_file = serialization.Encoding.PEM, tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        cert_file.write_bytes(signed.public_bytes(pem))
        key_file.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))

        def server(clients=None):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(cert_file, key_file)
            if clients:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(clients.cert)
            return context

        return SimpleNamespace(cert=str(cert_file), key=str(key_file), server=server)

    return make
