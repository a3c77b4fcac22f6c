"""SeaweedFS, a real S3 server, on 127.0.0.1. Its program, `weed`, must be on PATH.

with seaweed(folder) as server:
    os.environ.update(server.environment)
    jd.converters.convert(source, f"s3://{BUCKET}/speech")
"""

import json
import os
import random
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

from ...converters.corpora import timeless

BUCKET = "my-bucket"
WRITER = {"AWS_ACCESS_KEY_ID": "writer", "AWS_SECRET_ACCESS_KEY": "the-writers-secret"}
READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "the-readers-secret"}
_START_SECONDS = 120


@contextmanager
def seaweed(folder):
    """Yields a running `Server` that keeps its data in `folder`, with the empty bucket `BUCKET`."""
    server = Server(Path(folder))
    try:
        server.start()
        yield server
    finally:
        server.stop()


class Server:
    """`environment` leads a client to `endpoint` with static keys, and lets it look nowhere else.

    `client` is botocore's, for looking at the bucket without our code.
    """

    def __init__(self, folder):
        self._folder, self._process = folder, None
        parts = ("master", "volume", "filer", "s3")
        names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = WRITER | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = botocore.session.Session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=WRITER["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=WRITER["AWS_SECRET_ACCESS_KEY"],
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def start(self):
        """Returns once an object can be written. After `stop`, it has the same data and ports."""
        if not (weed := shutil.which("weed")):
            raise RuntimeError("SeaweedFS's `weed` is not on PATH. Install it as .ci/run does.")
        self._folder.mkdir(parents=True, exist_ok=True)
        identities = [_identity(WRITER, "Admin", "Write"), _identity(READER)]
        (self._folder / "s3.json").write_text(json.dumps({"identities": identities}))
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",  # Otherwise it spends a quarter of a minute on an election.
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 64,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [weed, "-logdir=.", "server", *(f"-{k}={v}" for k, v in options.items())],
                cwd=self._folder,
                env={"TMPDIR": str(self._folder.absolute())},  # It would adopt AWS_* keys.
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not self._takes_objects():
            if self._process.poll() is not None or time.monotonic() > deadline:
                log = (self._folder / "log").read_text(errors="replace")
                raise RuntimeError(f"SeaweedFS did not start:\n{log[-3000:]}")
            time.sleep(0.2)

    def stop(self):
        """Kills it, as a crash would."""
        self.client.close()
        if self._process:
            self._process.kill()
            self._process.wait()

    def contents(self, url):
        """The objects below a folder, by their names within it."""
        prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        answers = ((key, self.client.get_object(Bucket=BUCKET, Key=key)) for key in keys)
        return timeless({key.removeprefix(prefix): each["Body"].read() for key, each in answers})

    def put_folder(self, folder, url):
        for path in folder.rglob("*"):
            if path.is_file():
                key = f"{url}/{path.relative_to(folder)}".removeprefix(f"s3://{BUCKET}/")
                self.client.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
        return url

    def _takes_objects(self):
        try:
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
            self.client.delete_object(Bucket=BUCKET, Key="ready")
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True


def _identity(keys, *actions):
    name, secret = keys.values()
    credentials = [{"accessKey": name, "secretKey": secret}]
    return {"name": name, "credentials": credentials, "actions": ["Read", "List", *actions]}


def _free_ports(count):
    """Below those that the system gives to clients, so that they stay free while it is stopped."""
    ports = []
    with ExitStack() as stack:
        for port in random.SystemRandom().sample(range(20_000, 32_000), 1000):
            try:
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
            ports.append(port)
            if len(ports) == count:
                return ports
    raise RuntimeError("There are no free ports.")
