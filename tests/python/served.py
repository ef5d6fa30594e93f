"""Runs `headrace serve` for tests; the `serve` fixture hands these out."""

import json
import os
import signal
import ssl
import subprocess
import urllib.request


def make_certificate(folder):
    """Returns the paths of a self-signed certificate for loopback and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        " -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    )
    subprocess.run(
        [*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key


class Served:
    """A running store. The sub-folders of `root` are its buckets; "bucket" exists already."""

    def __init__(self, program, folder, profile, faults, tls, root):
        self.root = root or folder / "buckets"
        self.bucket = self.root / "bucket"
        self.bucket.mkdir(parents=True, exist_ok=True)
        self.ca_bundle = None
        command = [program, "serve", self.root, "--port", "0", "--profile", profile]
        if faults:
            command += ["--faults", faults]
        if tls:
            certificate, key = make_certificate(folder)
            self.ca_bundle = str(certificate)
            command += ["--tls-certificate", certificate, "--tls-key", key]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.endpoint = self.process.stdout.readline().strip()
        assert self.endpoint, self.process.communicate()[1]

    @property
    def storage_options(self):
        """For s3:// and gs:// URLs alike."""
        options = {"endpoint_url": self.endpoint, "anonymous": "true"}
        return options | ({"ca_bundle": self.ca_bundle} if self.ca_bundle else {})

    @property
    def environment(self):
        """The variables that point the vendors' clients, and ours, at this store."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "STORAGE_EMULATOR_HOST": self.endpoint,
        } | ({"AWS_CA_BUNDLE": self.ca_bundle} if self.ca_bundle else {})

    def meter(self):
        """bytes_sent, bytes_received, requests and write_requests so far."""
        context = ssl.create_default_context(cafile=self.ca_bundle) if self.ca_bundle else None
        with urllib.request.urlopen(f"{self.endpoint}/_headrace/meter", context=context) as reply:
            return json.load(reply)

    def damage(self, key):
        """Flips an uploaded object's last bit, and leaves its version and checksums as they are."""
        before = (self.bucket / key).stat()
        content = (self.bucket / key).read_bytes()
        (self.bucket / key).write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        os.utime(self.bucket / key, ns=(before.st_atime_ns, before.st_mtime_ns))

    def stop(self):
        """Returns what the server wrote to standard error."""
        self.process.send_signal(signal.SIGTERM)
        errors = self.process.communicate(timeout=10)[1]
        assert self.process.returncode == 0, errors
        return errors
