"""The `crt` arm: a ceiling that owes nothing to Headrace, on AWS's own client for S3."""

import os
from typing import Any
from urllib.parse import quote, urlsplit

from awscrt import auth, http, io, s3

from headrace.bench import clients
from headrace.bench.driver import Driver, Message, Setup, Unsupported


class Crt(Driver):
    """Moves the bytes that `ceiling` does. It keeps none of those that it fetches."""

    packages = ("awscrt",)
    GIGABITS = 100
    PART_BYTES = 8 << 20  # Its own choice is larger, which leaves a few GB with few connections.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        scheme, bucket, _ = clients.split_url(setup.url)
        if scheme != "s3":
            raise Unsupported("AWS's client speaks only S3")
        clients.export_storage_options(setup)
        variable = os.environ.get
        region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or "us-east-1"
        given = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
        endpoint = urlsplit(given or f"https://{bucket}.s3.{region}.amazonaws.com")
        self.host = endpoint.netloc
        self.root = f"{endpoint.path.rstrip('/')}/{bucket}/" if given else "/"

        tls = io.TlsContextOptions()
        if certificates := variable("AWS_CA_BUNDLE"):
            tls.override_default_trust_store_from_path(ca_filepath=certificates)
        secure = endpoint.scheme == "https"
        signing = None
        if not clients.is_set(setup, "anonymous"):
            credentials = auth.AwsCredentialsProvider.new_default_chain()
            signing = s3.create_default_s3_signing_config(
                region=region, credential_provider=credentials
            )
        connections = setup.params.get("ceiling_connections")
        self.client = s3.S3Client(
            region=region,
            signing_config=signing,
            tls_mode=s3.S3RequestTlsMode.ENABLED if secure else s3.S3RequestTlsMode.DISABLED,
            tls_connection_options=io.ClientTlsContext(tls).new_connection_options()
            if secure
            else None,
            part_size=self.PART_BYTES,
            throughput_target_gbps=self.GIGABITS / setup.local_size,
            max_active_connections_override=connections and max(1, connections // setup.local_size),
        )
        self.received: list[int] = []
        self.upload: tuple[str, int] | None = None  # Its key, and the file in memory that it sends.

    def request(self, method: str, key: str, header: tuple[str, str], **options: Any) -> Any:
        headers = http.HttpHeaders([("Host", self.host), header])
        return self.client.make_request(
            type=getattr(s3.S3RequestType, f"{method}_OBJECT"),
            request=http.HttpRequest(method, quote(self.root + key), headers),
            **options,
        )

    def prepare(self, message: Message) -> None:
        self.received = []
        if (size := self.setup.message.get("upload_bytes")) is not None:
            folder = clients.split_url(message["url"])[2]
            self.upload = f"{folder}rank-{self.setup.rank}", os.memfd_create("upload")
            os.posix_fallocate(self.upload[1], 0, size)

    def run(self) -> Message:
        if self.upload:
            key, file = self.upload
            length = "Content-Length", str(os.fstat(file).st_size)
            requests = [self.request("PUT", key, length, send_filepath=f"/proc/self/fd/{file}")]
        else:
            requests = [
                self.request(
                    "GET",
                    key,
                    ("Range", f"bytes={offset}-{offset + length - 1}"),
                    recv_filepath=os.devnull,
                    on_progress=self.received.append,
                )
                for key, offset, length in self.setup.message["reads"]
            ]
        for request in requests:
            request.finished_future.result()
        return {"bytes_read": sum(self.received)}

    def verify(self) -> Message:
        expected = sum(length for _, _, length in self.setup.message.get("reads", ()))
        return {"received": sum(self.received), "expected": expected}

    def release(self) -> None:
        if self.upload:
            os.close(self.upload[1])
