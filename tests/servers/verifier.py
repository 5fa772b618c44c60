"""Checks signatures with other people's libraries, and logs what passes: verifier.py PORT [SECRET...]

/hook   standardwebhooks, with each SECRET. The first try of each id gets a 503.
/aws/…  botocore, for the service `execute-api`.
/app/…  PyJWT with public.pem, by GitHub's rules for an app. /installation/… takes the token from that.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from standardwebhooks import Webhook

seen_ids, tokens = set(), []


def log(*words):
    with open("verified.ndjson", "a") as file:
        print(json.dumps(words), file=file)


class Handler(BaseHTTPRequestHandler):
    def hook(self, body):
        for secret in sys.argv[2:]:
            payload = Webhook(secret).verify(body, dict(self.headers))
        if self.headers["webhook-id"] not in seen_ids:
            seen_ids.add(self.headers["webhook-id"])
            return 503, {}
        log(payload)
        return 200, {}

    def aws(self, body):
        fields = dict(
            field.split("=") for field in self.headers["authorization"].split(" ", 1)[1].split(", ")
        )
        headers = {name: self.headers[name] for name in fields["SignedHeaders"].split(";")}
        request = AWSRequest(
            self.command, f"http://{self.headers['host']}{self.path}", headers, body
        )
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = SigV4Auth(Credentials("id", "the-secret-key"), "execute-api", "eu-west-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert signer.signature(text, request) == fields["Signature"]
        log(self.command, self.headers["x-amz-security-token"], fields["SignedHeaders"])
        return 200, {"items": [1]}

    def app(self, _):
        token = self.headers["authorization"].removeprefix("Bearer ")
        claims = jwt.decode(
            token,
            Path("public.pem").read_text(),
            ["RS256"],
            options={"require": ["iat", "exp", "iss"]},
        )
        assert claims["exp"] - claims["iat"] <= 600 and self.command == "POST"
        tokens.append(f"ghs_installation{len(tokens)}")
        log(claims["iss"], self.path)
        return 201, {"token": tokens[-1], "expires_at": "2100-01-01T00:00:00Z"}

    def installation(self, _):
        # The first token has been revoked.
        if self.headers["authorization"].removeprefix("Bearer ") not in tokens[1:]:
            return 401, {"message": "Bad credentials"}
        return 200, {
            "total_count": 1,
            "repositories": [{"id": 7, "full_name": "a/b", "archived": False}],
        }

    def answer(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        try:
            status, reply = getattr(self, self.path.split("/")[1])(body)
        except Exception as error:  # noqa: BLE001
            status, reply = 403, {"message": repr(error)}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(json.dumps(reply))))
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
