"""Real storage servers on loopback, and a proxy that makes them misbehave."""

import contextlib
import http.client
import http.server
import re
import socket
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyarrow import fs as pafs

import raypipe as rp
from tests.support.processes import wait_until

SECRET = "verysecret"
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@contextlib.contextmanager
def started(command: Callable[[str], list[str]]) -> Iterator[str]:
    """Run a server, given a free port. Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(command(str(port)), **quiet)

    def is_up():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_up)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def s3_server():
    return started(
        lambda port: [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    )


@contextlib.contextmanager
def serving(handler) -> Iterator[str]:
    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):  # clients hang up
            pass

    with Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


class Request(NamedTuple):
    method: str
    path: str
    user: str  # S3's access key

    @property
    def is_listing(self) -> bool:
        return "list-type" in self.path or "comp=list" in self.path


class Proxy:
    """`rule` sees each request first. It may wait, and may return "throttle", "deny" or "cut"."""

    def __init__(self) -> None:
        self.address = ""
        self.rule: Callable[[Request], str | None] = lambda request: None
        self.requests: list[Request] = []


@contextlib.contextmanager
def proxy_to(address: str) -> Iterator[Proxy]:
    proxy = Proxy()

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            pass

        def body(self):
            if "chunked" not in self.headers.get("Transfer-Encoding", ""):
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            del self.headers["Transfer-Encoding"]
            chunks = []
            while size := int(self.rfile.readline(), 16):
                chunks.append(self.rfile.read(size + 2)[:-2])
            self.rfile.readline()
            return b"".join(chunks)

        def forward(self):
            user = re.search(r"Credential=(\w+)", self.headers.get("Authorization", ""))
            request, body = Request(self.command, self.path, user[1] if user else ""), self.body()
            proxy.requests.append(request)
            fault = proxy.rule(request)
            if fault in ("throttle", "deny"):
                status, content = (503, _SLOW_DOWN) if fault == "throttle" else (403, _DENIED)
                headers = [("Content-Length", len(content))]
            else:
                with contextlib.closing(http.client.HTTPConnection(address)) as server:
                    server.request(self.command, self.path, body or None, dict(self.headers))
                    answer = server.getresponse()
                    status, content = answer.status, answer.read()
                dropped = ("connection", "transfer-encoding")
                headers = [(k, v) for k, v in answer.getheaders() if k.lower() not in dropped]
                if answer.getheader("Content-Length") is None:
                    headers.append(("Content-Length", len(content)))
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.close_connection = fault == "cut"
            if self.command != "HEAD":
                self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with serving(Handler) as proxy.address:
        yield proxy


class Bucket:
    """`filesystem` goes straight to the server, and `uri` by way of `address`."""

    def __init__(self, server: str, address: str | None = None) -> None:
        self.name, self.address = f"b{uuid.uuid4().hex[:8]}", address or server
        self.filesystem = self.arrow(server)
        self.filesystem.create_dir(self.name)

    def arrow(self, address):
        return pafs.S3FileSystem(
            access_key="user",
            secret_key=SECRET,
            endpoint_override=address,
            scheme="http",
            region="us-east-1",
            allow_bucket_creation=True,
            retry_strategy=pafs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def uri(self, path, user="user"):
        query = f"endpoint_override={self.address}&scheme=http&region=us-east-1"
        return f"s3://{user}:{SECRET}@{self.name}/{path}?{query}"

    def s3fs(self):
        import s3fs

        where = {"endpoint_url": f"http://{self.address}", "skip_instance_cache": True}
        filesystem = s3fs.S3FileSystem(
            key="user", secret=SECRET, config_kwargs={"retries": {"max_attempts": 0}}, **where
        )
        filesystem.retries = 1
        return filesystem

    def put(self, path, data):
        with self.filesystem.open_output_stream(f"{self.name}/{path}", None) as stream:
            stream.write(data)

    def paths(self, path=""):
        found = self.filesystem.get_file_info(pafs.FileSelector(f"{self.name}/{path}", True, True))
        return sorted(info.path.partition("/")[2] for info in found if info.is_file)

    def files(self, path):
        return sorted(found.rpartition("/")[2] for found in self.paths(path))

    def ids(self, path):
        dataset = rp.read_parquet(f"{self.name}/{path}", filesystem=self.filesystem)
        return [row["id"] for row in dataset.collect(executor="local")]
