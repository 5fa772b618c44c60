"""An OAuth server made of oauthlib and PyJWT, and an API behind it: oauth.py PORT PUBLIC_KEY"""

import json
import sys
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote_plus

import jwt
from oauthlib import oauth1, oauth2

PORT, PUBLIC_KEY = int(sys.argv[1]), Path(sys.argv[2]).read_text()
BASE = f"http://127.0.0.1:{PORT}"
SECRET = "hush:+ é"
access_tokens, refresh_tokens, nonces, grants = set(), {"first"}, set(), []


class OAuth2(oauth2.RequestValidator):
    """The client `by-header` may only use Basic, and `by-body` only the form."""

    def authenticate_client(self, request):
        given = ("by-body", request.client_id, request.client_secret)
        if "Authorization" in request.headers:
            login = b64decode(request.headers["Authorization"].split()[1]).decode()
            given = ("by-header", *map(unquote_plus, login.split(":")))
        request.client = SimpleNamespace(client_id=given[1])
        return given[1:] == (given[0], SECRET)

    def validate_grant_type(self, *_):
        return True

    def validate_scopes(self, client_id, scopes, *_):
        return scopes == ["read", "list"]

    def get_default_scopes(self, *_):
        return []

    def get_original_scopes(self, *_):
        return ["read", "list"]

    def validate_refresh_token(self, token, *_):
        return token in refresh_tokens

    def save_bearer_token(self, token, request):
        refresh_tokens.discard(request.refresh_token)
        refresh_tokens.add(token.get("refresh_token"))
        access_tokens.add(token["access_token"])
        grants.append(request.grant_type)

    def validate_bearer_token(self, token, *_):
        return token in access_tokens


class OAuth1(oauth1.RequestValidator):
    enforce_ssl = False
    client_key_length = (1, 50)

    def validate_timestamp_and_nonce(self, key, time, nonce, *_, **__):
        is_new = nonce not in nonces
        nonces.add(nonce)
        return is_new

    def validate_client_key(self, key, _):
        return key == "consumer"

    def get_client_secret(self, *_):
        return SECRET

    def get_access_token_secret(self, *_):
        return "token & secret"


server = oauth2.Server(OAuth2())


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        request = {"uri": BASE + self.path, "http_method": self.command, "body": body}
        request["headers"] = {name.title(): value for name, value in self.headers.items()}
        status, reply = self.route(self.path.split("?")[0], request)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply.encode())

    def route(self, path, request):
        if path == "/token":
            _, reply, status = server.create_token_response(**request)
            return status, reply
        if path == "/jwt":
            form = parse_qs(request["body"])
            assert form["grant_type"] == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]
            claims = jwt.decode(
                form["assertion"][0], PUBLIC_KEY, ["RS256", "ES256"], audience=f"{BASE}/jwt"
            )
            access_tokens.add("for-jwt")
            grants.append(f"{claims['iss']} {claims['scope']}")
            return 200, json.dumps({"access_token": "for-jwt", "expires_in": 3600})
        if path == "/revoke":
            access_tokens.clear()
            return 200, "[]"
        if path == "/signed":
            is_valid, _ = oauth1.SignatureOnlyEndpoint(OAuth1()).validate_request(**request)
            # Every other one fails, so that the retry must have a nonce of its own.
            return (401 if not is_valid else 503 if len(nonces) % 2 else 200), '["signed"]'
        is_valid, _ = server.verify_request(**request)
        return (200 if is_valid else 401), json.dumps(grants)

    do_GET = do_POST = do_HEAD = answer

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
