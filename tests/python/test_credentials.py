"""Credentials from the vendors' real libraries, TLS and proxies, against mocks on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cloud_mock import HIDDEN_HOST, SECRET, Cloud
from safetensors.numpy import save_file

import headrace as hr

ROLE = "arn:aws:iam::123456789012:role/reader"
STATIC_KEYS = f"aws_access_key_id = AKIAMOCK\naws_secret_access_key = {SECRET}\n"


def with_model(server):
    save_file({"w": np.zeros(3, np.float32)}, server.bucket / "model.safetensors")
    return server


@pytest.fixture
def cloud(serve, tmp_path, monkeypatch):
    """Every service that a vendor's library might ask is this mock, or refused by it as a proxy."""
    cloud = Cloud(with_model(serve()).endpoint)
    for name, value in {
        "HOME": tmp_path,
        "AWS_CONFIG_FILE": tmp_path / "config",
        "AWS_ENDPOINT_URL": cloud.url,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": cloud.url,
        "GCE_METADATA_HOST": cloud.address,
        "GCE_METADATA_IP": cloud.address,
        "http_proxy": cloud.url,
        "https_proxy": cloud.url,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("HEADRACE_PYTHON", raising=False)
    yield cloud
    cloud.shutdown()
    cloud.server_close()


def read(endpoint, scheme="s3", **options):
    url = f"{scheme}://bucket/model.safetensors"
    assert list(hr.open(url, storage_options={"endpoint_url": endpoint, **options}).tensors) == [
        "w"
    ]


def install_tool(folder, name, script, monkeypatch):
    """Leaves this command as the only way to find credentials."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HEADRACE_PYTHON", str(folder / "absent"))


def use_process(cloud, folder):
    script = f"import urllib.request as u; print(u.urlopen('{cloud.url}/process').read().decode())"
    (folder / "config").write_text(
        f'[default]\ncredential_process = {sys.executable} -c "{script}"'
    )


def test_a_profile_from_the_options_beats_keys_in_the_environment(cloud, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"[profile mine]\n{STATIC_KEYS}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAOTHER")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-wrong")
    with pytest.raises(hr.PermissionDeniedError, match="the keys in the environment") as caught:
        read(cloud.url)
    assert "hush" not in str(caught.value)
    read(cloud.url, profile="mine")


def test_the_program_assumes_a_role(cloud, tmp_path, cli, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile base]\n{STATIC_KEYS}[profile job]\nrole_arn = {ROLE}\nsource_profile = base\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "job")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("HEADRACE_PYTHON", sys.executable)
    assert "float32" in cli("inspect", "s3://bucket/model.safetensors").stdout
    assert cloud.issued == ["AssumeRole"]
    assert set(cloud.used) == {"hush-1"}


def test_web_identity(cloud, tmp_path, monkeypatch):
    (tmp_path / "jwt").write_text("signed-by-the-cluster")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "jwt"))
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
    read(cloud.url)
    assert cloud.issued == ["AssumeRoleWithWebIdentity"]


def test_single_sign_on_before_and_after_signing_in(cloud, tmp_path):
    start = "https://sso.invalid/start"
    (tmp_path / "config").write_text(
        f"[default]\nsso_start_url = {start}\nsso_region = us-east-1\n"
        "sso_account_id = 123456789012\nsso_role_name = reader\n"
    )
    with pytest.raises(hr.PermissionDeniedError, match=r"botocore could not .*SSO.*sign in again"):
        read(cloud.url)
    cache = tmp_path / ".aws/sso/cache" / f"{hashlib.sha1(start.encode()).hexdigest()}.json"
    cache.parent.mkdir(parents=True)
    cache.write_text(json.dumps({"accessToken": "t", "expiresAt": "2999-01-01T00:00:00Z"}))
    time.sleep(1)  # For so long a failure is remembered.
    read(cloud.url)
    assert cloud.issued == ["sso"]


def test_a_container_role_is_fetched_once_for_all_threads_and_stores(cloud, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{cloud.url}/container")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: read(cloud.url, timeout=60 + i), range(8)))
    assert cloud.issued == ["container"]


@pytest.mark.parametrize(("scheme", "service"), [("s3", "instance"), ("gs", "metadata")])
def test_the_machines_role_is_sought_only_when_a_bucket_is_private(
    cloud, monkeypatch, scheme, service
):
    monkeypatch.delenv({"s3": "AWS_EC2_METADATA_DISABLED", "gs": "NO_GCE_CHECK"}[scheme])
    cloud.public = True
    read(cloud.url, scheme)
    assert cloud.issued == []
    cloud.public = False
    read(cloud.url, scheme)
    assert cloud.issued == [service]


def test_a_metadata_server_that_misses_an_answer_is_asked_again(cloud, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    cloud.identity_failures = 2
    read(cloud.url)
    assert (cloud.identity_failures, cloud.issued) == (0, ["instance"])


def test_a_failed_renewal_keeps_the_keys_and_a_read_waits_for_new_ones(
    cloud, tmp_path, monkeypatch, caplog
):
    script = f"""
if [ -e {tmp_path}/down ]; then echo 'Unable to locate credentials' >&2; exit 253; fi
expiry=$(/bin/date -Ins -d +6sec | /bin/tr , .)
echo '{{"AccessKeyId": "ASIAMOCK", "SecretAccessKey": "{SECRET}",
  "SessionToken": "hush-'$$'", "Expiration": "'$expiry'"}}'
"""
    install_tool(tmp_path, "aws", script, monkeypatch)
    read(cloud.url)
    first = cloud.used[-1]
    (tmp_path / "down").touch()
    while "could not be renewed" not in caplog.text:
        read(cloud.url)
        time.sleep(0.05)
    read(cloud.url)
    assert cloud.used[-1] == first
    cloud.revoked.add(first)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(read, cloud.url)
        time.sleep(1.5)
        assert not waiting.done()
        (tmp_path / "down").unlink()
        waiting.result()
    assert cloud.used[-1] not in (first, None)


def test_a_service_account_whose_token_is_revoked(cloud, tmp_path, monkeypatch):
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True, check=True)
    account = {
        "type": "service_account",
        "project_id": "project",
        "client_email": "robot@example.invalid",
        "private_key": key.stdout,
        "token_uri": f"{cloud.url}/token",
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    cloud.revoked.add("hush-1")
    read(cloud.url, "gs")
    assert cloud.issued == ["oauth", "oauth"]


def test_expired_keys_from_a_process_are_replaced(cloud, tmp_path):
    use_process(cloud, tmp_path)
    cloud.revoked.add("hush-1")
    read(cloud.url)
    assert cloud.issued == ["process", "process"]


def test_keys_are_refreshed_early_while_reads_go_on(cloud, tmp_path, monkeypatch):
    # The second call waits until the test has seen that reads do not wait for it.
    script = f"""
if [ -e {tmp_path}/asked ]; then
  : > {tmp_path}/refreshing; until [ -e {tmp_path}/go ]; do /bin/sleep 0.01; done; token=new
fi
: > {tmp_path}/asked
expiry=$(/bin/date -Ins -d +6sec | /bin/tr , .)
echo '{{"AccessKeyId": "ASIAMOCK", "SecretAccessKey": "{SECRET}",
  "SessionToken": "hush-'${{token:-old}}'", "Expiration": "'$expiry'"}}'
"""
    install_tool(tmp_path, "aws", script, monkeypatch)
    while not (tmp_path / "refreshing").exists():
        read(cloud.url)
        time.sleep(0.1)
    read(cloud.url)
    assert cloud.used[-1] == "hush-old"
    (tmp_path / "go").touch()
    while cloud.used[-1] != "hush-new":
        read(cloud.url)


def test_gcloud_stands_in_for_the_library(cloud, tmp_path, monkeypatch):
    script = '[ "$*" = "auth application-default print-access-token" ] && echo hush-gcloud'
    install_tool(tmp_path, "gcloud", script, monkeypatch)
    read(cloud.url, "gs")
    assert cloud.used[-1] == "hush-gcloud"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exit 127", r"neither botocore nor the aws command .*headrace\[aws\].*AWS_PROFILE"),
        ("echo 'Unable to locate credentials' >&2; exit 253", "the aws command .*found none"),
        ("echo '{\"SecretAccessKey\": hush'", "printed something other than credentials"),
    ],
)
def test_a_failure_says_what_was_tried(cloud, tmp_path, monkeypatch, script, message):
    install_tool(tmp_path, "aws", script, monkeypatch)
    with pytest.raises(hr.PermissionDeniedError, match=message) as caught:
        read(cloud.url)
    assert "s3://bucket/model.safetensors" in str(caught.value)
    assert "hush" not in str(caught.value)


def test_a_forked_child_gets_credentials_too(cloud, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{cloud.url}/container")
    script = """
import os, headrace as hr
hr.open("s3://bucket/model.safetensors")
if os.fork() == 0:
    print(*hr.open("s3://bucket/model.safetensors").tensors)
else:
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"w\n"


@pytest.mark.parametrize(("scheme", "variable"), [("s3", "AWS_CA_BUNDLE"), ("gs", "SSL_CERT_FILE")])
def test_tls_is_verified(serve, monkeypatch, scheme, variable):
    server = with_model(serve(tls=True))
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(hr.UnavailableError, match=r"cannot verify the certificate.*ca_bundle"):
        read(server.endpoint, scheme)
    with pytest.raises(hr.UnavailableError, match="must name a PEM file"):
        read(server.endpoint, scheme, ca_bundle=os.devnull)
    read(server.endpoint, scheme, ca_bundle=server.ca_bundle)
    monkeypatch.setenv(variable, server.ca_bundle)
    read(server.endpoint, scheme)


def test_proxies_are_used_for_all_but_the_exempt_hosts(cloud, monkeypatch):
    cloud.public = True
    read(cloud.url)
    assert cloud.proxied == []
    monkeypatch.delenv("http_proxy")
    monkeypatch.setenv("HTTP_PROXY", cloud.url)
    read(f"http://{HIDDEN_HOST}")
    assert set(cloud.proxied) == {HIDDEN_HOST}


def test_tls_is_tunnelled_through_a_proxy_and_the_name_is_checked(cloud, serve, monkeypatch):
    server = with_model(serve(tls=True))
    cloud.store_port = int(server.endpoint.rpartition(":")[2])
    with pytest.raises(hr.UnavailableError, match=r"cannot verify the certificate.*subject name"):
        read(f"https://{HIDDEN_HOST}", ca_bundle=server.ca_bundle)
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    read(server.endpoint, ca_bundle=server.ca_bundle)
    assert set(cloud.proxied) == {HIDDEN_HOST, "127.0.0.1"}
