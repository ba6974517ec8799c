"""An HTTP server and an S3 server on loopback, behind a relay that counts bytes and can fail."""

import logging
import os
import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit


@contextmanager
def serving(server):
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Pages(SimpleHTTPRequestHandler):
    """The standard library's server, with ranges and ETags."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        path, server = Path(self.translate_path(self.path)), self.server
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if server.signature not in (None, urlsplit(self.path).query):
            return self.send_error(403)
        if path.is_dir() and not server.lists:
            return self.send_error(403)
        if not (asked and server.ranges and path.is_file()):
            return super().do_GET()
        status, start = path.stat(), int(asked[1])
        if start >= status.st_size:
            return self.send_error(416)
        with path.open("rb") as stream:
            data = os.pread(stream.fileno(), int(asked[2]) + 1 - start, start)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(data) - 1}/{status.st_size}")
        self.send_header("Content-Length", str(len(data)))
        if server.versions:
            self.send_header("ETag", f'"{status.st_mtime_ns}"')
        self.end_headers()
        return self.wfile.write(data)

    def log_message(self, *_):
        pass


def http_server(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Pages, directory=str(folder)))
    server.ranges = server.lists = server.versions = True
    server.signature = None
    return serving(server)


def s3_server():
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = DomainDispatcherApplication(create_backend_app)
    return serving(make_server("127.0.0.1", 0, app, threaded=True))


class _Relayed(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        if relay.hangs:
            with suppress(OSError):
                while client.recv(1 << 16):
                    pass
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with socket.create_connection(relay.target) as server, suppress(OSError):
            threading.Thread(target=self._forward, args=[server], daemon=True).start()
            while data := server.recv(1 << 16):
                if relay.drops and relay.sent + len(data) > relay.drops_after:
                    relay.drops -= 1
                    client.sendall(data[: len(data) // 2])
                    return
                relay.sent += len(data)
                client.sendall(data)

    def _forward(self, server):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """Once `drops_after` bytes are `sent`, the next `drops` answers are cut off half way."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Relayed)
        self.target, self.port = server.server_address, self.server_address[1]
        self.sent = self.drops = self.drops_after = 0
        self.hangs = False


def point_at(port):
    """Dummy keys and our own endpoint, so that nothing asks a real store or a metadata address."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        no_proxy="127.0.0.1",
    )


class Site:
    """The working directory, as a store serves it."""

    def __init__(self, server, relay, bucket=None):
        self.server, self.relay, self.bucket = server, relay, bucket
        self.root = f"s3://{bucket}" if bucket else f"http://127.0.0.1:{relay.port}"
        point_at(relay.port)
        if bucket:
            import boto3

            endpoint = f"http://127.0.0.1:{server.server_address[1]}"
            self.client = boto3.client("s3", endpoint_url=endpoint)
            self.client.create_bucket(Bucket=bucket)

    def publish(self, name):
        """Its URL. The count of bytes starts again."""
        for path in filter(Path.is_file, Path().rglob("*")) if self.bucket else ():
            self.client.put_object(Bucket=self.bucket, Key=str(path), Body=path.read_bytes())
        self.relay.sent = 0
        return f"{self.root}/{name}"
