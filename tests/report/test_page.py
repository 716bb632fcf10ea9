"""One whole report, written by the command in a process of its own, as its readers meet it."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from blockrl.platform.report import write_report
from tests.programs import program
from tests.report.synthetic import add_diagnostics, goal_score, write_run

NAMES = ["<script>", "=1+1", "$x_{$"]
COMMAND = """
import sys
from blockrl.platform.cli import main
try:
    main(["report", "runs", "--out", "my report.html"])
finally:
    assert not {"ray", "torch"} & set(sys.modules)
"""
PROBE = """<!doctype html>
<iframe src="my%20report.html" style="width: WIDTHpx; height: 800px" onload="look(this)"></iframe>
<script>
function look(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const found = {
    scripts: all("script").length,
    images: all("img").map((image) => [image.alt, image.src.slice(0, 5), image.naturalWidth]),
    cells: all("td").map((cell) => cell.textContent),
    links: all("a").map((link) => link.getAttribute("href")),
    ids: all("[id]").map((element) => element.id),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
  document.body.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(found);
}
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The names stand as runs, as settings and as domains. The environment leaves a trace."""
    folder = tmp_path_factory.mktemp("page")
    (folder / "robot.py").write_text(f"open({str(folder / 'imported')!r}, 'w')")
    for index, name in enumerate(NAMES):
        settings = {"env.module_dir": str(folder), "algo.beta": index + 1}
        path, score = folder / "runs" / name, goal_score(0.1 + index, None)
        run = write_run(path, "pasf", "robot:make", settings, score=score)
        text = run.spec_file.read_text()
        run.spec_file.write_text(text.replace(f"beta: {index + 1}.0", f"beta: '{name}'"))
        add_diagnostics(run, NAMES)
    write_run(folder / "runs" / "lock")
    write_run(folder / "runs" / "failed", settings={"seed": 1}, status="failed", error=NAMES[0])
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-W", "error::RuntimeWarning", "-c", COMMAND],
        cwd=folder,
        check=True,
    )
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    """What Chromium makes of the page on a phone's screen, away from the files beside it."""
    alone = folder / "alone"
    alone.mkdir()
    shutil.copy(folder / "my report.html", alone)
    (alone / "probe.html").write_text(PROBE.replace("WIDTH", "400"))
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        f"--user-data-dir={folder / 'profile'}",
    ]
    chromium = program("chromium", "chromium-browser", "google-chrome")
    command = [chromium, *flags, "--dump-dom", (alone / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<pre>({.*})</pre>", dom)[1]))


def test_nothing_that_a_run_names_is_imported(folder):
    assert (folder / "my report.html").exists()
    assert not (folder / "imported").exists()


def test_chromium_shows_every_picture_from_the_page_alone(seen):
    assert [alt for alt, *_ in seen["images"]] == [
        "Combination lock, episodes to solve",
        "Combination lock, learning curves",
        "robot:make, final distance",
        "robot:make, learning curves",
        "robot:make, latent error rate",
        "robot:make, PA-SF, t-SNE",
        "robot:make, PA-SF, the policy",
        "robot:make, PA-SF, reconstructions",
    ]
    assert all(scheme == "data:" and width > 0 for _, scheme, width in seen["images"])
    assert seen["overflow"] == 0


def test_names_stay_text_in_the_page(seen):
    assert seen["scripts"] == 0
    assert set(NAMES) <= set(seen["cells"])


def test_links_lead_to_each_file_beside_the_page_and_nowhere_else(folder, seen):
    files = {f"my%20report-files/{path.name}" for path in (folder / "my report-files").iterdir()}
    anchors = {link for link in seen["links"] if link[0] == "#"}

    assert set(seen["links"]) - anchors == files
    assert {anchor[1:] for anchor in anchors} <= set(seen["ids"])


def test_names_stay_text_in_csv_and_latex(folder):
    files = folder / "my report-files"
    with (files / "all-runs.csv").open() as file:
        runs = {row["Run"] for row in csv.DictReader(file)}
    latex = {line.split(" & ")[0] for line in (files / "all-runs.tex").read_text().splitlines()}

    assert {"<script>", "'=1+1", "$x_{$"} <= runs
    assert {r"\textless{}script\textgreater{}", "=1+1", r"\$x\_\{\$"} <= latex


@pytest.mark.parametrize("figure", ["learning-curves", "pa-sf-t-sne"])
def test_names_stay_text_in_the_pdfs(folder, figure):
    path = folder / "my report-files" / f"robot-make-{figure}.pdf"

    text = subprocess.check_output([program("pdftotext"), path, "-"], text=True)

    assert all(name in text for name in NAMES)
    assert b"/Type3" not in path.read_bytes()


def test_the_same_runs_give_the_same_bytes(tmp_path):
    run = write_run(tmp_path / "run", "tasid", "lava").path
    for copy in "ab":
        write_report([run], tmp_path / copy / "report.html")

    first, second = (
        {path.name: path.read_bytes() for path in (tmp_path / copy).rglob("*.*")} for copy in "ab"
    )
    assert "lava-crossing-learning-curves.pdf" in first
    assert first == second
