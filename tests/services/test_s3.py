"""Evidence on a real S3 server, with a worker that shares no folder with the web server."""

import shutil
from contextlib import suppress

import boto3
import psycopg
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.services.site import free_port, wait_for
from tests.webapp.pages.evidence import ROOT_LINE, lost_gpu

pytestmark = pytest.mark.services
KEYS = {"aws_access_key_id": "tests", "aws_secret_access_key": "not-a-secret"}


def start_seaweed(site):
    weed = shutil.which("weed") or pytest.skip("SeaweedFS's weed is not on PATH")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    address = f"http://127.0.0.1:{ports['s3.port']}"
    site.env |= {name.upper(): value for name, value in KEYS.items()}
    site.env |= {"AWS_ENDPOINT_URL": address, "AWS_EC2_METADATA_DISABLED": "true"}
    options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    options += ["-master.raftHashicorp", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=64", "-volume.max=0"]
    server = site.start(
        weed, "server", "-s3", f"-dir={site.folder}", *options, *(f"-{k}={v}" for k, v in ports.items())
    )
    client = boto3.client("s3", endpoint_url=address, config=Config(retries={"max_attempts": 0}), **KEYS)

    def make_bucket():
        with suppress(BotoCoreError, ClientError):
            return client.create_bucket(Bucket="evidence")

    wait_for(make_bucket)
    return server, lambda: [one["Key"] for one in client.list_objects_v2(Bucket="evidence").get("Contents", [])]


def test_evidence_is_stored_and_read_in_a_bucket_and_its_loss_is_reported(configured):
    site = configured
    seaweed, keys = start_seaweed(site)
    site.env["FIRSTFAULT_STORAGE_URL"] = "s3://evidence/site"
    site.serve("--no-worker")
    site.env["FIRSTFAULT_DATA_DIR"] = str(site.folder / "elsewhere")
    site.worker()

    upload = site.upload(lost_gpu() | {"long.log": "a line of no interest\n" * 1_800_000})
    site.wait_until("done", upload)

    files = {file["path"]: file for file in site.api.get(f"/api/v1/uploads/{upload}/").json()["files"]}
    log = files["syslog/messages"]["log"]
    lines = site.api.get(f"/api/v1/logs/{log}/lines/", params={"start": ROOT_LINE, "count": 1})
    assert "fallen off the bus" in lines.text
    assert ["hardware"] in site.histories()
    wait_for(lambda: keys() and all(key.startswith("site/clusters/1/segments/") for key in keys()))
    assert not any(site.folder.glob("*/store/*"))
    assert site.api.get("/readyz").status_code == 200
    with psycopg.connect(site.env["FIRSTFAULT_DATABASE_URL"], autocommit=True) as database:
        wait_for(lambda: database.execute("SELECT FROM ingest_postings LIMIT 1").rowcount)
    found = site.api.get("/api/v1/search/", params={"q": "fallen off"}).json()
    assert ([row["line"] for row in found["results"]], found["next"]) == ([ROOT_LINE], None)

    seaweed.kill()
    refused = site.api.post("/api/v1/clusters/alpha/uploads/", files={"file": ("a.out", b"text\n")})
    assert (refused.status_code, site.api.get("/readyz").status_code) == (507, 503)
    assert "Could not connect" in refused.json()["detail"]
