"""Other people's scenes and observations from the command line, and scores under shifts."""

import json
import shutil

import pytest
import yaml
from PIL import Image

import blockrl
from blockrl.envs.shifts.catalogue import catalogue
from tests.envs.camera_rig import EVERYTHING, CameraRig, rig_env
from tests.report.reading import blocks, drawn
from tests.runs import summary, weights

GANTRY = "tests.envs.gantry:Gantry"
QUICK = {"preset": "smoke", "env.horizon": 6, "algo.diagnostics_every": 0}


@pytest.fixture(scope="module")
def stored(ray_cluster, tmp_path_factory):
    settings = QUICK | {"env.domains.test": ["test/1"]}
    folder = tmp_path_factory.mktemp("runs") / "gantry"
    return blockrl.train("pasf", GANTRY, settings, out=folder, quiet=True).path


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


def test_fetch_reach_trains_as_typed_and_keeps_its_camera(ray_cluster, cli, tmp_path):
    words = ["pasf-grounded", "gymnasium_robotics:FetchReach-v4", "preset=smoke"]
    words += [f"env.domains.{split}=[{split}/0]" for split in ("validation", "test")]

    trained = cli("train", *words, "--out", "run")
    evaluated = cli("evaluate", "run", "--json")

    assert (trained.status, evaluated.status) == (0, 0), trained.err + evaluated.err
    score = summary(tmp_path / "run")["score"]
    found = {"controller": "planner", "latents": "action sums", "objects": 0}
    assert json.loads(evaluated.out) | found == score
    assert score["success"].keys() == {"train", "validation", "test"}
    assert (
        None not in yaml.safe_load((tmp_path / "run/spec.yaml").read_text())["env"]["view"].values()
    )


@pytest.mark.exhaustive
def test_a_scene_resumes_to_the_same_bytes_on_a_remote_runner(run, cli, tmp_path):
    shorter = ["stop.iterations=2", "resources.runners=1", "--out", "again"]

    assert cli("train", run / "spec.yaml", *shorter).status == 0
    assert cli("resume", "again", "stop.iterations=3").status == 0

    assert weights(tmp_path / "again") == weights(run)


def test_check_saves_a_contact_sheet_and_says_what_it_chose(cli):
    result = cli("check", "pasf", GANTRY, "preset=smoke", "env.horizon=6", "--sheet=look.png")

    assert result.status == 0, result.out
    assert "What counts is carriage" in result.out and "Hidden: part of flag" in result.out
    assert Image.open("look.png").height > 10 * 96


def test_a_run_says_what_it_drops_and_shrinks(ray_cluster, cli, tmp_path):
    spec = {"algo": {"name": "pasf"}, "env": rig_env(), "preset": "smoke"}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(spec))

    result = cli("train", "rig.yaml", "--out", "run")

    assert "'wrist' is dropped" in result.err and "'front' is shrunk" in result.err
    assert any("'wrist' is dropped" in text for text in summary(tmp_path / "run")["warnings"])
    assert any("shrunk" in text for text in summary(tmp_path / "run")["notes"])


def test_a_layout_reaches_the_stored_policy_and_the_report(ray_cluster, cli, tmp_path):
    spec = {"algo": {"name": "pasf-grounded"}, "env": rig_env(**EVERYTHING), "preset": "smoke"}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(spec))
    env = CameraRig()

    assert cli("train", "rig.yaml", "--out", "run").status == 0
    shifted = cli("evaluate", "run", "--shifts", "--json")
    other = cli("evaluate", "run", "env.frames=1")

    assert env.action_space.contains(blockrl.load_policy("run").act(env.reset(seed=0)[0]))
    assert json.loads(shifted.out).keys() == catalogue(scenes=False).keys()
    assert "Shifts of the scene are left out" in shifted.err
    assert other.status == 2 and "3 frames" in other.err
    assert cli("report", "run").status == 0
    assert "is left out" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_shifts_are_scored_kept_and_drawn_until_the_policy_changes(run, cli):
    scores = json.loads(cli("evaluate", run, "--shifts", "--json").out)

    own = summary(run)["score"]
    assert scores.keys() == catalogue(scenes=True).keys()
    assert scores["none"]["distance"] == own["test"] != scores["all/strong"]["distance"]
    assert {score["do_nothing"] for score in scores.values()} == {own["do_nothing"]}
    (chart,) = (block for title, block in blocks(run).items() if title.endswith(", under shifts"))
    mild_frames, mild_bars, *_ = drawn(chart).axes
    mild = [score["share"] for name, score in scores.items() if "strong" not in name]
    assert len(mild_frames.images) == len(mild)
    assert [bar.get_width() for bar in mild_bars.patches] == pytest.approx(mild)

    assert cli("resume", run, "stop.iterations=4").status == 0
    assert not any("shifts" in title for title in blocks(run))


def test_shifts_in_other_domains_are_printed_and_not_kept(run, cli):
    result = cli("evaluate", run, "--shifts", "env.domains.test=[]")

    assert "camera/strong" in result.out and "each validation domain" in result.err
    assert not (run / "diagnostics/shifts.json").exists()
