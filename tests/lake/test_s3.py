"""Against SeaweedFS, on loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import fs

from sandlatch.lake import s3
from sandlatch.lake.store import open_store
from sandlatch.lake.views import open_lake
from tests.support.kubernetes import free_port, running, wait_for
from tests.support.lakes import event, exported, key_upload, problems, run, run_json, uids, write
from tests.support.world import program

pytestmark = pytest.mark.services


@pytest.fixture(scope="module", autouse=True)
def _bucket(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    user = {"name": "lake", "credentials": [{"accessKey": "lake", "secretKey": "lake-secret"}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    command = [program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", f"-s3.config={folder}/users.json"]
    command += [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    command += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=16", "-volume.max=32"]
    settings = {
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "lake",
        "AWS_SECRET_ACCESS_KEY": "lake-secret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch, running(command, folder / "log"):
        for name, value in settings.items():
            patch.setenv(name, value)
        files = fs.S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{port}", region="us-east-1", allow_bucket_creation=True
        )
        wait_for(
            lambda: files.create_dir("lakes") or open_store("s3://lakes").write("ready", b"yes") or True, "SeaweedFS"
        )
        yield


def test_a_lake_in_s3_is_written_read_compacted_and_verified():
    lake = "s3://lakes/one"
    events, found, incident = key_upload()
    write(lake, *events[:3])
    views = open_lake(lake)
    assert write(lake, *events, found, incident) == {"events": len(events) - 3, "findings": 1, "incidents": 1}
    assert "1 file fewer" in run("lake", "compact", "--lake", lake).stderr
    assert views.execute("SELECT count(*) FROM events").fetchall() == [(len(events),)]
    assert uids(exported(lake)) == uids(events)
    assert run_json("explain", found.metadata.uid, "--lake", lake)[0]["chain"][-1]["id"] == "conv-1"
    assert problems(lake) == set()
    store = open_store(lake)
    lost = store.walk("findings")[-1].path
    store.delete(lost)
    assert problems(lake) == {("removed", lost)}


def test_racing_writers_take_over_a_dead_ones_lock_and_store_each_event_once(monkeypatch):
    lake = "s3://lakes/two"
    open_store(lake).write(f".locks/{'0' * 32}", b"claimed")
    with monkeypatch.context() as patch:
        patch.setattr(s3, "LEASE_S", 0.2)
        with open_store(lake).lock():
            assert len(open_store(lake).walk(".locks")) == 1
    with ThreadPoolExecutor() as pool:
        added = list(pool.map(lambda start: write(lake, *map(event, range(start, start + 4))), (0, 2, 3)))
    assert (sum(each["events"] for each in added), len(exported(lake)), problems(lake)) == (7, 7, set())


@pytest.mark.parametrize("command", [["export", "events", "--lake"], ["evidence", "verify"]])
def test_a_wrong_key_is_a_clear_error(monkeypatch, command):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "ACCESS_DENIED" in run(*command, "s3://lakes/one", status=2).stderr
