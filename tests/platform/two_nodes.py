"""Run by `test_jobs.py` in a network namespace: two Ray nodes, and sweeps submitted to them."""

import json
import subprocess
import sys
from pathlib import Path

from tests.clusters import ROOT, Cluster


def main(scratch):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (private := scratch / "private").mkdir()
    # The second node gets folders of its own at the same paths, as another machine would have.
    mounts = 'mount -t tmpfs none "$0" && mount -t tmpfs none "$RAY_TMPDIR/ray" && exec "$@"'
    mount = ["unshare", "--mount", "sh", "-c", mounts, private]
    sweep = [sys.executable, "-m", "blockrl", "sweep", "tasid_lock", "preset=smoke", "seed=0"]
    sweep += ["env.horizon=5", "algo.n_d=50", "resources.runners=2", "resources.learners=1"]
    sweep += ["resources.cpus_per_runner=1", "resources.cpus_per_learner=0.5"]
    sweep += ["resources.custom_per_learner.accelerator=1"]
    with Cluster(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1") as cluster:
        cluster.start_head("127.0.0.2", cpus=1, resources={"accelerator": 1})
        cluster.start_worker("127.0.0.3", cpus=3, prefix=mount)
        unshared = cluster.submit(*sweep, "--out", private / "sweep")
        shared = cluster.submit(*sweep, "--out", scratch / "sweep")

        def listed(kind):
            command = [sys.executable, "-m", "ray.scripts.scripts", "list", kind, "--format=json"]
            address = f"--address={cluster.dashboard}"
            output = subprocess.check_output([*command, address], env=cluster.env, cwd=ROOT)
            return json.loads(output[output.index(b"[") :])

        addresses = {node["node_id"]: node["node_ip"] for node in listed("nodes")}
        actors = [(a["class_name"], addresses.get(a["node_id"])) for a in listed("actors")]
    found = {"unshared": vars(unshared), "shared": vars(shared), "actors": actors}
    (scratch / "found.json").write_text(json.dumps(found, default=str))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
