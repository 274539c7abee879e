"""Fixtures for HTTP and S3 servers on loopback."""

import pytest

from dali_jigsaw.storage import retries

from .servers import serving
from .shards import tar_shards
from .tables import write_parquet

boto3 = pytest.importorskip("boto3")

ThreadedMotoServer = pytest.importorskip("moto.server").ThreadedMotoServer

SECRET = "s3cr3t-Value"


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """No credentials, no proxy, and no look for a cloud's metadata service."""
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for name in ("SHARED_CREDENTIALS_FILE", "CONFIG_FILE"):
        monkeypatch.setenv(f"AWS_{name}", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retries, "PAUSES", (0,) * 9)


@pytest.fixture
def server(photos, tmp_path):
    (folder := tmp_path / "served").mkdir()
    with serving(tar_shards(photos, folder, ".tar")) as running:
        yield running


@pytest.fixture
def bucket(server, files):
    """The storage options for an S3 server with the tars, and the Parquet files under table/."""
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    endpoint = "http://{}:{}".format(*moto.get_host_and_port())
    keys = {"aws_access_key_id": "me", "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
    client.create_bucket(Bucket="data")
    for path in [*server.folder.iterdir(), *write_parquet(files, server.folder / "t").iterdir()]:
        key = f"{'tars' if path.suffix == '.tar' else 'table'}/{path.name}"
        client.put_object(Bucket="data", Key=key, Body=path.read_bytes())
    yield {"endpoint_url": endpoint, "key": "me", "secret": SECRET}
    moto.stop()
