"""A cloud on loopback: identity services, a proxy, and a gate in front of a built-in store."""

import json
import re
import select
import socket
import threading
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urljoin, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

SECRET = "hush-secret"
# A name that never resolves, so only the proxy can reach it.
HIDDEN_HOST = "store.invalid"


class Cloud(ThreadingHTTPServer):
    """Issues the tokens "hush-1", "hush-2" and so on, and lets only their holders through."""

    request_queue_size = 128

    def __init__(self, store_endpoint):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.store_port = urlsplit(store_endpoint).port
        self.public = False
        self.lifetime = 3600
        self.identity_failures = 0  # So many of the next requests for credentials fail.
        self.issued = []  # Which service issued each token.
        self.revoked = set()
        self.used = []  # The token of each request for the store, or None.
        self.proxied = []  # The host of each request for the proxy.
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def issue(self, service):
        self.issued.append(service)
        expiry = datetime.now(UTC) + timedelta(seconds=self.lifetime)
        return {
            "AccessKeyId": "ASIAMOCK",
            "SecretAccessKey": SECRET,
            "SessionToken": f"hush-{len(self.issued)}",
            "Expiration": expiry.isoformat(),
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, headers=()):
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_CONNECT(self):
        if not self.admit_to_proxy(self.path.split(":")[0]):
            return
        with socket.create_connection(("127.0.0.1", self.server.store_port)) as store:
            self.reply("")
            other = {store: self.connection, self.connection: store}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def admit_to_proxy(self, host):
        self.server.proxied.append(host)
        admitted = host in (HIDDEN_HOST, "127.0.0.1")
        if not admitted:
            self.reply("", 403)
        return admitted

    def answer(self):
        target = urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if target.hostname and not self.admit_to_proxy(target.hostname):
            return
        if "/bucket" in target.path:
            self.guard_store(f"{target.path}?{target.query}")
        elif self.server.identity_failures > 0:
            self.server.identity_failures -= 1
            self.reply("", 500)
        elif "Action" in form:
            self.answer_sts(form["Action"][0])
        elif target.path == "/token" or "Metadata-Flavor" in self.headers:
            self.answer_google(target.path)
        else:
            self.answer_aws(target.path)

    do_GET = do_HEAD = do_PUT = do_POST = answer

    def answer_sts(self, action):
        fields = "".join(f"<{k}>{v}</{k}>" for k, v in self.server.issue(action).items())
        result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        self.reply(f"<{action}Response>{result}</{action}Response>")

    def answer_aws(self, path):
        if path == "/federation/credentials":
            keys = {k[0].lower() + k[1:]: v for k, v in self.server.issue("sso").items()}
            keys["expiration"] = int(datetime.fromisoformat(keys["expiration"]).timestamp() * 1000)
            self.reply({"roleCredentials": keys})
        elif path.endswith(("/api/token", "/security-credentials/")):
            self.reply("instance")
        else:
            keys = self.server.issue(path.rpartition("/")[2])
            self.reply(keys | {"Version": 1, "Token": keys["SessionToken"]})

    def answer_google(self, path):
        body = {"email": "robot@example.invalid", "scopes": []}
        if path.endswith("/token"):
            token = self.server.issue("oauth" if path == "/token" else "metadata")["SessionToken"]
            body = {"access_token": token, "expires_in": self.server.lifetime}
        self.reply(body, headers={"Metadata-Flavor": "Google", "Content-Type": "application/json"})

    def token(self):
        """That of a bearer, or of a request that botocore would have signed alike."""
        authorization = self.headers.get("Authorization", "")
        if not authorization.startswith("AWS4"):
            return authorization.removeprefix("Bearer ") or None
        pattern = r"Credential=\w+/\d+/(.+)/s3/.*SignedHeaders=(.+), Signature=(\w+)"
        region, names, signature = re.search(pattern, authorization).groups()
        headers = {name: self.headers[name] for name in names.split(";")}
        request = AWSRequest(self.command, urljoin(self.server.url, self.path), headers)
        request.context["timestamp"] = headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials("", SECRET), "s3", region)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        if signer.signature(text, request) == signature:
            return headers.get("x-amz-security-token", "hush-static")
        return None

    def guard_store(self, path):
        token, google = self.token(), "/storage/v1/" in path
        self.server.used.append(token)
        if token in self.server.revoked:
            self.reply("<Error><Code>ExpiredToken</Code></Error>", 401 if google else 400)
        elif not self.server.public and not (token or "").startswith("hush-"):
            self.reply("<Error><Code>AccessDenied</Code></Error>", 401 if google else 403)
        else:
            store = HTTPConnection("127.0.0.1", self.server.store_port)
            headers = {name: value for name, value in self.headers.items() if name == "range"}
            store.request(self.command, path, headers=headers)
            answer = store.getresponse()
            self.reply(answer.read(), answer.status, answer.getheaders())
            store.close()
