"""A hub on loopback, with the dataset org/name. It counts its requests."""

import json
import os
import re
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support.stores import serving

_INFO = re.compile(r"/api/datasets/org/name(?:/revision/(\w+))?")
_TREE = re.compile(r"/api/datasets/org/name/tree/(\w+)/?(.*)")
_FILE = re.compile(r"/datasets/org/name/resolve/(\w+)/(.+)")


class _Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, hub = unquote(urlsplit(self.path).path), self.server
        if found := _INFO.fullmatch(path):
            hub.requests["info"] += 1
            return self.send(200, {"id": "org/name", "sha": self.commit(found[1])})
        if found := _TREE.fullmatch(path):
            hub.requests[f"list /{found[2]}"] += 1
            return self.send_listing(hub.commits[self.commit(found[1])], found[2])
        if not (found := _FILE.fullmatch(path)):
            hub.requests[path] += 1
            return self.send(404, {}, {"X-Error-Code": "RepoNotFound"})
        content = hub.commits[self.commit(found[1])][found[2]]
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        hub.requests["read"] += 1
        hub.sent += len(content[start : last + 1])
        hub.main = max(hub.commits)
        return self.send(206, content[start : last + 1])

    def commit(self, revision):
        return revision if revision in self.server.commits else self.server.main

    def send_listing(self, files, folder):
        if folder not in ("", "data"):
            return self.send(404, {}, {"X-Error-Code": "EntryNotFound"})
        entries = [
            {"type": "file", "path": name, "size": len(content), "oid": str(hash(content))}
            for name, content in files.items()
        ]
        top = [{"type": "directory", "path": "data", "oid": "0"}]
        return self.send(200, entries if folder else top)

    def send(self, status, content, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def hub_server(*commits):
    """Each has files in `data/`, by their paths. The later ones are pushed at the first read."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Hub)
    server.commits = {str(number) * 40: files for number, files in enumerate(commits, 1)}
    server.main, server.requests, server.sent = min(server.commits), Counter(), 0
    return serving(server)


def hub_environment(server, home):
    """For a new process, since huggingface_hub reads its address when it is imported."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    address = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
    return others | address | {"HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1"}
