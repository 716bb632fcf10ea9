"""Runs at `s3://` addresses, on a local S3 server."""

import json
import signal
import time

import boto3
import pytest
from moto.server import DomainDispatcherApplication, ThreadedMotoServer

import blockrl
from blockrl import InputError
from blockrl.platform.checks.conformance import DOTS
from blockrl.platform.policies.origin import read_origin
from blockrl.platform.runs import s3
from blockrl.platform.runs.addresses import find_storage
from blockrl.platform.runs.files import write_atomically
from blockrl.platform.runs.folder import RunFolder
from tests.clusters import Cluster
from tests.platform import saboteur
from tests.runs import assert_as_if_unbroken, small_spec, summary, words


@pytest.fixture(scope="module")
def bucket():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        s3._filesystem.cache_clear()
        client = boto3.client("s3")
        client.create_bucket(Bucket="runs")
        client.env = env
        yield client
    server.stop()


def keys(bucket, prefix):
    found = bucket.list_objects_v2(Bucket="runs", Prefix=prefix)["Contents"]
    return {entry["Key"].removeprefix(prefix) for entry in found if not entry["Key"].endswith("/")}


def test_a_killed_run_resumes_from_the_bucket(bucket, ray_cluster, cli, tmp_path):
    env = {
        **ray_cluster.env,
        **bucket.env,
        "RAY_ADDRESS": ray_cluster.address,
        "TMPDIR": str(tmp_path),
    }
    command = ["train", *words("tasid"), "--out", "s3://runs/a"]

    killed = saboteur.run(env, tmp_path / "log", command, "kill inside a checkpoint")

    assert killed.status == -signal.SIGKILL, killed.output
    assert "Continuing after iteration 2" in cli("resume", "s3://runs/a").err
    with find_storage("s3://runs/a").reading() as path:
        assert_as_if_unbroken("tasid", path)
    manifest = json.load(bucket.get_object(Bucket="runs", Key="a/manifest.json")["Body"])
    assert keys(bucket, "a/") == {"manifest.json", *manifest["files"]}
    assert cli(*command).status == 2
    assert "1 finished" in cli("status", "s3://runs/a").out
    assert blockrl.load_runs("s3://runs/a")["run"].tolist() == ["s3://runs/a"]


def test_a_sweeps_trials_upload_themselves(bucket, cli, tmp_path):
    command = [
        "sweep",
        *words("ppo", {"seed": [0, 1]}),
        "sweep.max_concurrent=1",
        "--out",
        "s3://runs/b",
    ]

    with Cluster(**bucket.env) as private:
        result = saboteur.run(private.env, tmp_path / "log", command)

    assert result.status == 0, result.output
    with find_storage("s3://runs/b").reading() as path:
        assert_as_if_unbroken("ppo", path / "0_seed-0")
        assert (path / "trials.csv").read_text().count("finished") == 2


def test_an_upload_counts_only_once_its_manifest_has_arrived(bucket, monkeypatch, tmp_path):
    storage, put = find_storage("s3://runs/c"), s3._Uploader._put
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def failing(self, name, data):
        if name == "manifest.json":
            raise OSError("connection lost")
        put(self, name, data)

    with pytest.raises(OSError, match="The files are in"), storage.writing() as working_copy:
        RunFolder(working_copy.path).update_summary("running")
        working_copy.publish()
        (working_copy.path / "late").touch()
        RunFolder(working_copy.path).update_summary("finished")
        monkeypatch.setattr(s3._Uploader, "_put", failing)
        working_copy.publish()

    assert (working_copy.path / "late").exists()
    with storage.reading() as path:
        assert RunFolder(path).read_summary()["status"] != "finished"
        assert not (path / "late").exists()


def test_a_writer_stops_once_another_has_taken_over(bucket, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    storage = find_storage("s3://runs/d")

    with storage.writing() as first:
        first.publish()
        with storage.writing() as second:
            second.publish()
        with pytest.raises(InputError, match="taken over"):
            first.publish()


def save(working_copy, number):
    """Replace a checkpoint, a policy and a summary, as a trainer does."""
    for old in working_copy.path.glob("checkpoint/*.json"):
        old.unlink()
    names = (f"checkpoint/{number}.json", "policy/policy.json", "policy/weights.safetensors")
    write_atomically({working_copy.path / name: b"%d" % number for name in (*names, "spec.yaml")})
    RunFolder(working_copy.path).update_summary("running", iterations=number)
    working_copy.publish()


def test_a_writer_that_is_at_work_keeps_its_run(bucket):
    storage = find_storage("s3://runs/busy")
    with storage.writing() as trainer:
        save(trainer, 1)
        with storage.writing() as second:
            save(trainer, 2)
            with pytest.raises(InputError, match="Another process is writing"):
                save(second, 7)
        save(trainer, 3)

    assert storage.files("checkpoint") == ["checkpoint/3.json"] and not second.path.exists()


@pytest.mark.parametrize("when", ["checkpoint/1.json", "policy/weights.safetensors"])
def test_a_download_is_of_one_save_though_the_trainer_saves_meanwhile(when, bucket, monkeypatch):
    storage, get = find_storage(f"s3://runs/race-{len(when)}"), s3.S3Storage.get
    with storage.writing() as trainer:
        save(trainer, 1)
        acts = {when: lambda: save(trainer, 2)}

        def interrupted(self, name, *rest):
            acts.pop(name, lambda: None)()
            return get(self, name, *rest)

        monkeypatch.setattr(s3.S3Storage, "get", interrupted)
        with storage.writing() as copy:
            assert RunFolder(copy.path).read_summary()["iterations"] == 2
            assert [file.read_text() for file in copy.path.glob("*/*")] == ["2"] * 3
        save(trainer, 3)


def objects(bucket, prefix):
    return {
        key: bucket.get_object(Bucket="runs", Key=prefix + key)["Body"].read()
        for key in keys(bucket, prefix)
    }


def test_readers_and_refused_resumes_leave_a_live_run_alone(bucket, ray_cluster, cli, tmp_path):
    dots = ["pasf", DOTS["name"], "env.horizon=4", "preset=smoke", "algo.diagnostics_every=0"]
    dots += ["env.domains.train=[{wall: 0}, {wall: 60}]", "stop.iterations=1"]
    address = "s3://runs/live"
    assert cli("train", *dots, "--out", address).status == 0
    with find_storage(address).writing() as trainer:
        finished = RunFolder(trainer.path).summary_file.read_bytes()
        RunFolder(trainer.path).update_summary("running")
        trainer.publish()
        before = objects(bucket, "live/")

        assert cli("evaluate", address, "--shifts", "--episodes=1").status == 0
        assert cli("resume", address, "resources.runners=40").status == 2
        assert cli("train", *dots, "--from", address, "--out", "new").status == 0
        assert read_origin(f"{address}/policy").state.keys() == {"policy"}
        assert "1 running" in cli("status", address).out

        assert objects(bucket, "live/") == before
        assert summary(tmp_path / "new")["from"]["checkpoint"]
        RunFolder(trainer.path).summary_file.write_bytes(finished)
        trainer.publish()
        assert cli("evaluate", address, "--shifts", "--episodes=1").status == 0
        trainer.publish()
    with find_storage(address).reading() as path:
        assert (path / "diagnostics/shifts.json").exists()


@pytest.mark.parametrize("lost", ["manifest", "chunk"])
def test_one_lost_object_costs_no_run(lost, bucket, ray_cluster, cli):
    cli("train", *words("ppo", {"stop.iterations": 3}), "--out", address := f"s3://runs/{lost}")
    key = min(key for key in keys(bucket, f"{lost}/") if lost in key)
    bucket.delete_object(Bucket="runs", Key=f"{lost}/{key}")

    assert "Continuing after" in cli("resume", address, "stop.iterations=4").err
    with find_storage(address).reading() as path:
        assert_as_if_unbroken("ppo", path)


@pytest.mark.parametrize(("version", "trusted"), [(2, True), (3, False)])
def test_only_an_old_manifest_may_lack_its_digest(version, trusted, bucket):
    manifest = {"format": version, "files": ["spec.yaml"]}
    bucket.put_object(Bucket="runs", Key="old/manifest.json", Body=json.dumps(manifest))

    assert (find_storage("s3://runs/old").stored_manifest() == manifest) == trusted


@pytest.mark.parametrize("status", ["failed", "interrupted"])
def test_status_does_not_expect_a_run_that_has_stopped_to_end(status, bucket, cli):
    with find_storage(address := f"s3://runs/{status}").writing() as working_copy:
        (folder := RunFolder(working_copy.path)).create(small_spec("ppo"))
        folder.update_summary(status, saved_at=time.time(), share=0.5, wall_s=9.0)
        working_copy.publish()

    shown = cli("status", address).out

    assert f"1 {status}" in shown and "about" not in shown


def test_a_missing_bucket_is_refused_before_training(bucket, cli):
    result = cli("train", "tasid", "lock", "--out", "s3://no-such-bucket/a")

    assert result.status == 2
    assert "Check that the bucket exists" in result.err


@pytest.fixture
def outage(monkeypatch):
    """Make the server answer the next so many requests with 503."""
    left, serve = [0], DomainDispatcherApplication.__call__

    def flaky(self, environ, start_response):
        if not left[0]:
            return serve(self, environ, start_response)
        left[0] -= 1
        start_response("503 Service Unavailable", [("Content-Length", "0")])
        return []

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", flaky)
    return left


def test_an_upload_waits_out_an_outage_that_outlasts_the_clients_own_retries(bucket, outage):
    with find_storage("s3://runs/e").writing() as working_copy:
        RunFolder(working_copy.path).update_summary("running")
        outage[0] = 7
        working_copy.publish()

    assert outage == [0] and "summary.json" in keys(bucket, "e/")


def test_an_outage_that_does_not_end_names_the_files(bucket, outage, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(s3, "_retry", lambda request, _: request())

    with (
        pytest.raises(OSError, match="files are in"),
        find_storage("s3://runs/f").writing() as working_copy,
    ):
        working_copy.publish()
        RunFolder(working_copy.path).update_summary("running")
        outage[0] = 100
        working_copy.publish()

    assert (working_copy.path / "summary.json").exists()


def test_a_run_is_reopened_without_the_bulk_of_its_checkpoint_and_keeps_it(bucket):
    storage, chunk = find_storage("s3://runs/g"), "checkpoint/chunks/a"
    with storage.writing() as working_copy:
        write_atomically({working_copy.path / chunk: b"frames"})
        working_copy.publish()

    with storage.writing(chunks=False) as working_copy:
        assert not (working_copy.path / chunk).exists()
        working_copy.publish()

    with storage.writing() as working_copy:
        assert (working_copy.path / chunk).read_bytes() == b"frames"


@pytest.mark.exhaustive
def test_a_search_is_extended_and_watched_on_s3(bucket, cli, tmp_path):
    search = ["algo.lr={low: 1e-4, high: 1e-2}", "sweep.search=optuna", "sweep.trials=4"]
    command = ["sweep", *words("ppo"), *search, "sweep.max_concurrent=1", "--out", "s3://runs/s"]

    with Cluster(**bucket.env) as private:
        done = saboteur.run(private.env, tmp_path / "log", command)

    assert done.status == 0, done.output
    shown = cli("status", "s3://runs/s").out
    assert "4 finished" in shown and "algo.lr=" in shown and "left" not in shown
