"""A NATS server that wants TLS, a client certificate and a .creds file, and a client that is not poller's.

PORT serve   Writes user.creds and stranger.creds, and becomes the server.
PORT count   Makes the stream `shop` if need be, and prints how many messages it has.
"""

import asyncio
import base64
import json
import os
import ssl
import sys
import time
from pathlib import Path

import nats
import nkeys


def new_key(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def name_of(key):
    return key.public_key.decode()


def token(issuer, subject, claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    payload = {
        "iat": int(time.time()),
        "iss": name_of(issuer),
        "sub": name_of(subject),
        "nats": {**claims, "version": 2},
    }
    message = b".".join(encode(json.dumps(part).encode()) for part in (header, payload))
    return (message + b"." + encode(issuer.sign(message))).decode()


def write_credentials(path, account):
    user = new_key(nkeys.PREFIX_BYTE_USER)
    blocks = {
        "NATS USER JWT": token(
            account, user, {"type": "user", "subs": -1, "data": -1, "payload": -1}
        ),
        "USER NKEY SEED": user.seed.decode(),
    }
    Path(path).write_text(
        "".join(
            f"-----BEGIN {name}-----\n{text}\n------END {name}------\n\n"
            for name, text in blocks.items()
        )
    )


def serve(port):
    operator = new_key(nkeys.PREFIX_BYTE_OPERATOR)
    account, system, unknown = (new_key(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(3))
    write_credentials("user.creds", account)
    write_credentials("stranger.creds", unknown)
    limits = dict.fromkeys(
        ["subs", "data", "payload", "conn", "disk_storage", "streams", "consumer"], -1
    )
    Path("operator.jwt").write_text(token(operator, operator, {"type": "operator"}))
    settings = {
        "listen": f"127.0.0.1:{port}",
        "log_file": "server.log",
        "jetstream": {"store_dir": "data"},
        "tls": {
            "cert_file": "localhost.pem",
            "key_file": "localhost.key",
            "ca_file": "ca.pem",
            "verify": True,
        },
        "operator": "operator.jwt",
        "system_account": name_of(system),
        "resolver": "MEMORY",
        "resolver_preload": {
            name_of(account): token(operator, account, {"type": "account", "limits": limits}),
            name_of(system): token(operator, system, {"type": "account"}),
        },
    }
    Path("nats.conf").write_text(json.dumps(settings, indent=2))
    os.execvp("nats-server", ["nats-server", "--config", "nats.conf"])


async def count(port):
    tls = ssl.create_default_context(cafile="ca.pem")
    tls.load_cert_chain("client.pem", "client.key")
    connection = await nats.connect(
        f"tls://localhost:{port}", tls=tls, user_credentials="user.creds"
    )
    stream = await connection.jetstream().add_stream(name="shop", subjects=["shop.>"])
    print((await connection.jetstream().stream_info(stream.config.name)).state.messages)
    await connection.close()


if sys.argv[2] == "serve":
    serve(sys.argv[1])
else:
    asyncio.run(count(sys.argv[1]))
