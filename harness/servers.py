"""Real servers on loopback: Redis, PostgreSQL, nginx, and SeaweedFS for S3; and a small disk."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import boto3
import psycopg
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from harness.processes import Process, free_port, until


class NotInstalledError(Exception):
    """The machine lacks a program."""


def program(*names: str) -> str:
    """The path of the first of `names` that is installed."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], *map(str, debian), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise NotInstalledError(f"{names[0]} is not installed")


def certificate(folder: Path) -> tuple[Path, Path]:
    """A self-signed one for 127.0.0.1, and its key."""
    public, private = folder / "certificate.pem", folder / "key.pem"
    command = [
        program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
        "-addext", "subjectAltName=IP:127.0.0.1", "-out", str(public), "-keyout", str(private),
    ]  # fmt: skip
    subprocess.run(command, check=True, capture_output=True)
    return public, private


_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate {public}; ssl_certificate_key {private};
        {location}
    }}
}}
"""


@contextlib.contextmanager
def nginx(folder: Path, port: int, location: str) -> Iterator[Path]:
    """With TLS. Gives its certificate."""
    public, private = certificate(folder)
    text = _NGINX.format(port=port, public=public, private=private, location=location)
    (folder / "nginx.conf").write_text(text)
    command = [program("nginx"), "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"]
    with Process(command, folder / "nginx.log") as server:
        server.wait_for("event method")
        yield public


@contextlib.contextmanager
def small_disk(folder: Path, megabytes: int) -> Iterator[Path]:
    folder.mkdir()
    mount = [program("mount"), "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", str(folder)]
    if subprocess.run(mount, check=False).returncode:
        raise PermissionError("This user cannot mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_disk(file: Path) -> None:
    with contextlib.suppress(OSError), file.open("ab", buffering=0) as filling:
        while filling.write(bytes(2**20)):
            pass


@contextlib.contextmanager
def redis(folder: Path, port: int, *options: str) -> Iterator[Process]:
    command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    command += options
    with Process(command, folder / "redis.log", cwd=folder) as server:
        server.wait_for("Ready to accept connections")
        yield server


class PostgreSQL:
    def __init__(self, password: str = "password") -> None:
        self.port, self._password = free_port(), password

    def __enter__(self) -> Self:
        initdb, self._folder = program("initdb"), Path(tempfile.mkdtemp())
        self._options: dict[str, Any] = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._options["user"] = "nobody"
        (self._folder / "password").write_text(self._password)
        access = ["-U", "hardshot", "-A", "password", "--pwfile", "password"]
        setup = [initdb, "-D", "data", *access, "-E", "UTF8", "--no-sync", "--no-locale"]
        subprocess.run(setup, check=True, capture_output=True, **self._options)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def start(self) -> None:
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", str(self._folder)]
        # A zone other than UTC, so that a time that depends on it shows.
        command = [program("postgres"), "-D", "data", *address, "-F", "-c", "timezone=Asia/Tokyo"]
        command += ["-c", "max_connections=300"]  # Several services share it.
        self._server = Process(command, self._folder / "log", **self._options)
        self._server.wait_for("ready to accept connections")

    def stop(self) -> None:
        """At once, as a crash would."""
        self._server.stop(signal.SIGQUIT)

    def new_database(self, name: str | None = None, *, copy_of: str = "template1") -> str:
        """The new database's URL."""
        name = name or f"test_{uuid.uuid4().hex}"
        server = f"postgresql://hardshot:{self._password}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            # A database cannot be copied while a pool still has connections to it.
            idle = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            connection.execute(idle, [copy_of])
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {copy_of}")
        return f"{server}/{name}"


@contextlib.contextmanager
def s3(folder: Path, bucket: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """Gives a client, and the environment variables that reach the server."""
    keys = {"accessKey": "hardshot", "secretKey": uuid.uuid4().hex}
    identity = {"name": "hardshot", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [
        program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3",
        "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64", "-volume.max=30", "-volume.preStopSeconds=0",
        "-volume.minFreeSpace=0", *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    client = boto3.Session(*keys.values(), region_name="us-east-1").client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        config=Config(retries={"total_max_attempts": 1}, proxies={}),
    )

    def created() -> bool:
        assert server.popen.poll() is None, server.log
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=bucket)
            return True
        return False

    with Process(command, folder / "s3.log", cwd=folder) as server:
        until(created, pause=0.3)
        yield client, variables
