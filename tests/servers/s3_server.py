"""SeaweedFS, an S3 server that checks signatures, with its data in the current directory, and boto3.

PORT serve        Becomes the server. The key `app` may do anything in the bucket `lake`, `writer` may only
                  write there, and `reader` may only read.
PORT create       Makes that bucket, and waits until it takes objects.
PORT read PREFIX  Prints the events of all objects in the order of their keys, each with its key as `object`.
PORT count PREFIX Prints the number of events.
"""

import gzip
import json
import os
import sys
from pathlib import Path

import boto3
from botocore.config import Config
from ports import free_ports

PASSWORD = "p@ss/w0rd-of-the-db"
BUCKET = "lake"
ACTIONS = {
    "admin": ["Admin", "Read", "Write", "List"],
    "app": ["Read", "Write", "List"],
    "writer": [f"Write:{BUCKET}"],
    "reader": ["Read", "List"],
}


def serve(port):
    identities = [
        {
            "name": name,
            "actions": actions,
            "credentials": [{"accessKey": name, "secretKey": PASSWORD}],
        }
        for name, actions in ACTIONS.items()
    ]
    Path("s3.json").write_text(json.dumps({"identities": identities}))
    names = [
        f"{part}.port{suffix}" for part in ("master", "volume", "filer") for suffix in ("", ".grpc")
    ]
    options = {
        **free_ports(*names, "s3.port.grpc"),
        "ip": "127.0.0.1",
        "dir": ".",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 1000,
        "volume.max": 50,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": "s3.json",
        "s3.port": port,
        "s3.port.iceberg": 0,
    }
    os.dup2(os.open("server.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.execvp(
        "weed",
        [
            "weed",
            "-logtostderr",
            "server",
            "-s3",
            *(f"-{name}={value}" for name, value in options.items()),
        ],
    )


def client(port):
    return boto3.client(
        "s3",
        endpoint_url=f"http://127.0.0.1:{port}",
        region_name="us-east-1",
        aws_access_key_id="admin",
        aws_secret_access_key=PASSWORD,
        config=Config(retries={"max_attempts": 10, "mode": "standard"}, defaults_mode="legacy"),
    )


def create(port):
    client(port).create_bucket(Bucket=BUCKET)
    client(port).put_object(Bucket=BUCKET, Key="ready", Body=b"yes")


def objects(port, prefix):
    s3 = client(port)
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
    for key in sorted(entry["Key"] for page in pages for entry in page.get("Contents", [])):
        yield key, gzip.decompress(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())


def read(port, prefix):
    for key, lines in objects(port, prefix):
        for line in lines.splitlines():
            print(json.dumps({**json.loads(line), "object": key}))


def count(port, prefix):
    print(sum(lines.count(b"\n") for _, lines in objects(port, prefix)))


if __name__ == "__main__":
    {"serve": serve, "create": create, "read": read, "count": count}[sys.argv[2]](
        sys.argv[1], *sys.argv[3:]
    )
