"""Reading specs and overrides."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from blockrl import InputError
from blockrl.platform.spec.raw import spec_from_file, spec_from_names
from blockrl.platform.spec.resolve import resolve
from blockrl.platform.spec.syntax import MAX_BYTES, parse_overrides, read_yaml, write_yaml

CLEAN = "algo:\n  name: tasid\n  lr: 0.001\nenv:\n  name: lock\n  eta: 0.25\nseed: 7\n"


def read(content, *overrides):
    Path("spec.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(spec_from_file("spec.yaml", parse_overrides(overrides)))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# café\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("  lr", "\tlr"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("0.", "0,"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.25", '"0.25"'),
        CLEAN.replace("algo", "ALGO").replace("eta", "Eta"),
        f"My first experiment\n\n{CLEAN}",
        f"Sweep over seeds\n{CLEAN}",
        f"---\n{CLEAN}...\n",
        f"%YAML 1.2\n---\n{CLEAN}---\n",
        f"{CLEAN}preset: CPU\ndescription:\n",
        "seed: 7\nenv: lock\nenv.eta: .25\nalgo: {lr: 1.0e-3, name: tasid}\nstop:\n",
    ],
)
def test_a_spec_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == read(CLEAN)


def test_an_override_beats_the_file_which_beats_the_preset():
    text = "algo: {name: tasid, n_d: 11, epochs: 12}\nenv: lock\npreset: paper"

    algo = read(text, "algo.n_d=1e3").problem.algo

    assert (algo.n_d, algo.epochs, algo.batch_size) == (1000, 12, 32)


def test_a_given_stop_replaces_the_presets():
    stop = read("algo: ppo\nenv: lock", "stop.iterations=900").problem.stop

    assert (stop.iterations, stop.episodes) == (900, None)


def test_the_instance_follows_the_seed_unless_it_is_set():
    assert read(CLEAN).problem.env.instance == 7
    assert read(CLEAN, "env.instance=2").problem.env.instance == 2


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    spec = tmp_path / "project" / "spec.yaml"
    spec.parent.mkdir()
    spec.write_text(
        "algo: {name: tasid, eta: 0.1}\n"
        "env: {name: 'a:b', simulator: t.csv, start: 007, horizon: 3}"
    )

    in_file = resolve(spec_from_file(spec, {})).problem.env
    typed = resolve(spec_from_file(spec, {"env.simulator": "u.csv"})).problem.env

    assert (in_file.simulator, typed.simulator) == (spec.parent / "t.csv", tmp_path / "u.csv")
    assert list(in_file.start) == ["007"]


OWN = "algo: {name: tasid, eta: 0.1}\nenv: {name: 'a:b', simulator: t.csv, horizon: 3}\n"


@pytest.mark.parametrize("label", ["1_2", "1.10", "1e3", "+5", "0x1F", "007", "2026-01-01", "no"])
def test_a_label_stays_as_it_was_typed(label):
    in_file, typed = read(f"{OWN}env.start: [{label}]"), read(OWN, f"env.start={label}")

    assert in_file.problem.env.start == typed.problem.env.start == [label]


def test_keyword_arguments_are_what_yaml_says():
    given = "{far: .inf, names: {0: a}, n: 1_000, r: 1.10, mask: 0x10, size: !!python/tuple [6, 4]}"

    kwargs = read(f"{OWN}env.start: a\nenv.kwargs: {given}").problem.env.kwargs

    expected = {"far": math.inf, "names": {0: "a"}, "n": 1000, "r": 1.1, "mask": 16, "size": [6, 4]}
    assert kwargs == expected == yaml.safe_load(write_yaml(kwargs))
    assert list(map(type, kwargs.values())) == list(map(type, expected.values()))


def test_no_reaches_an_environment_as_false_unless_it_is_quoted():
    text = "env: {start: no, kwargs: {icy: no, lit: [Yes], no: 'no'}, domains: {test: [{fog: NO}]}}"
    Path("spec.yaml").write_text(text + "\ngrid: {env.simulator_kwargs.icy: [yes, no]}")

    values = read_yaml(Path("spec.yaml"))

    kwargs, domains = {"icy": False, "lit": [True], "no": "no"}, {"test": [{"fog": False}]}
    assert values["env"] == {"start": "no", "kwargs": kwargs, "domains": domains}
    assert values["grid"] == {"env.simulator_kwargs.icy": [True, False]}
    assert [*parse_overrides(["env.kwargs.icy=no", "env.start=no"]).values()] == [False, "no"]
    Path("spec.yaml").write_text(write_yaml(values))
    assert read_yaml(Path("spec.yaml")) == values


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "seed: 8", 'line 8: found duplicate key "seed"'),
        (CLEAN + "SEED: 8", "'seed' is given twice"),
        (CLEAN + "stop: {episodes: '1,500'}", "stop.episodes: 1,500 is ambiguous"),
        (CLEAN + "stop: {episodes: 10.000}", "stop.episodes: 10.000 is ambiguous"),
        (CLEAN.replace("7", "1,0"), r"seed: 1,0 is ambiguous.*\[1,0\]"),
        ("seed 7\n" + CLEAN[:-8], "line 1: 'seed 7' may be a setting"),
        ("# Mine\nSeed：7\n" + CLEAN[:-8], "line 2: .* may be a setting"),
        ("stop.episodes 70\n" + CLEAN, "line 1: .* may be a setting"),
        (f"{CLEAN}description: замок".encode("cp1251"), "Save it as UTF-8"),
        (f"{CLEAN}description: řeka".encode("cp1250"), "line 8, may read .*øeka.*řeka.*UTF-8"),
        (f"{CLEAN}description: kapı".encode("cp1254"), "Save it as UTF-8"),
        (
            CLEAN + "env.kwargs: {lamp: Off}",
            'line 8: Off may be a switch.*false, or for text "Off"',
        ),
        (CLEAN + "---\nseed: 8", "2 documents"),
        (CLEAN + "? env.kwargs" + ".a" * 10_000 + "\n: 1", "deeper than the limit"),
        (CLEAN + "stop: [1", "line 8: not valid YAML"),
        (CLEAN + "format: 99", "Upgrade"),
        (CLEAN + "grid: {seed: [1]}", "blockrl sweep"),
        (CLEAN + "#" * MAX_BYTES, "larger than the limit"),
        ("a: " + "[" * 5000, "deeper than the limit"),
        ("a: &a [*a]", "past the limit"),
        (ALIASES, "past the limit"),
        ("", "not a spec"),
        ("algo: tasid", "needs algo.name and env.name"),
        (b"\x89PNG\x00\x00", "not a text file"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_spec_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_tag_builds_nothing():
    Path("spec.yaml").write_text("a: !!python/object/apply:os.getcwd []")

    assert read_yaml(Path("spec.yaml")) == {"a": []}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train tasd lock", "Unknown algorithm 'tasd'. Did you mean 'tasid'?"),
        ("train tasid lok env.eta=0.1", "Did you mean 'lock'?"),
        ("train tasid reach", "It trains on: lock, lava"),
        ("train tasid", "name an environment"),
        ("train tasid lock env.horizn=4", "Did you mean 'env.horizon'?"),
        ("train tasid lock algo.horizon=4", "Did you mean 'env.horizon'?"),
        ("train tasid lock resources.runers=4", "Did you mean 'resources.runners'?"),
        ("train tasid lock env.eta=0.7", "env.eta"),
        ("train tasid lock env.horizon=ten", "env.horizon should be a valid integer"),
        ("train tasid lock env.horizon=true", "a number is due"),
        ("train tasid lock algo.lr=nan", "finite"),
        ("train tasid lock seed=-1", "seed should be greater than or equal to 0, got -1"),
        ("train tasid lock preset=fast", "'smoke', 'cpu' or 'paper'"),
        ("train tasid lock seed=1 seed=2", "twice"),
        ("train tasid lock seed", "KEY=VALUE"),
        ("train tasid lock seed.x=1", "Unknown key"),
        ("train tasid lock --out /dev/null/run", "Cannot write"),
        ("train tasid lock --out gs://bucket", "s3://"),
        ("train missing.yaml", "no spec file"),
        ("sweep pasf reach algo.alpha_mmd=100,1000", "'algo.alpha_mmd=[100,1000]'"),
        ("sweep tasid lock seed=1,0", "'seed=[1,0]'"),
        ("sweep tasid_lok", "Did you mean 'tasid_lock'?"),
        ("resume nowhere", "no run or sweep"),
        ("evaluate .", "holds no policy"),
        ("list psaf", "Did you mean 'pasf'?"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(words, message, cli, tmp_path):
    result = cli(*words.split())

    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert result.err.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_list_and_refusals_import_neither_ray_nor_torch():
    script = """
import contextlib, sys
from blockrl.platform.cli import main
for words in ("--help", "list", "list dbc", "train pasf reach a=1", "sweep pasf_main a=1"):
    with contextlib.suppress(SystemExit):
        main(words.split())
print("loaded:", *{"ray", "torch", "mujoco"} & sys.modules.keys())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert result.stdout.endswith("\nloaded:\n") and result.stderr.count("Unknown key 'a'") == 2


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(10**20), 10**20)
    | st.text("a1.e-:#'\" \t\n\r\x85\xa0é{[,\\")
)
scalars |= st.floats(allow_nan=False, allow_infinity=False)
scalars |= st.sampled_from(
    ["1e3", "007", "no", "NULL", "1_0", "1:30", "2026-01-01", "=1+1", ".inf", "0o7"]
)
keys = st.text("abnoy_", min_size=1, max_size=4)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=8)
soup = st.text("algoenv.:=-{}[],&*!|>'\"#%\n\t 019", max_size=40)


@seed(0)
@settings(database=None, deadline=None)
@given(st.dictionaries(keys, values, min_size=1))
def test_what_is_written_is_read_back_by_us_and_by_others(tmp_path_factory, mapping):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(write_yaml(mapping), encoding="utf-8")

    assert read_yaml(path) == mapping == yaml.safe_load(write_yaml(mapping))


@seed(0)
@settings(database=None, deadline=None, max_examples=300)
@given(soup)
def test_any_text_gives_a_spec_or_an_input_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "soup.yaml"
    path.write_text(CLEAN + text)
    try:
        assert resolve(spec_from_file(path, {})).problem.algo.name == "tasid"
    except InputError as error:
        assert str(error)


@seed(0)
@settings(database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from(
        ["env", "env.domains", "env.domains.test", "algo.hidden", "stop", "resources", "seed"]
    ),
    soup,
)
def test_any_override_gives_a_spec_or_an_input_error(key, text):
    try:
        spec = resolve(spec_from_names("pasf", "reach", parse_overrides([f"{key}={text}"])))
        assert spec.problem.algo.name == "pasf"
    except InputError as error:
        assert str(error)


@seed(0)
@settings(database=None, deadline=None)
@given(
    st.floats(1e-9, 0.49), st.sampled_from(["{!r}", "{:.17e}", "{:.17E}"]), st.sampled_from(".,")
)
def test_a_number_means_the_same_however_it_is_typed(number, form, point):
    overrides = parse_overrides([f"env.eta={form.format(number).replace('.', point)}"])

    assert resolve(spec_from_names("tasid", "lock", overrides)).problem.env.eta == number


def test_a_spec_with_the_earlier_names_of_settings_opens(tmp_path):
    (file := tmp_path / "spec.yaml").write_text(
        "algo: {name: ppo, learning_rate: 0.02, gradient_clip: 3}\nenv: {name: lock}\n"
    )

    algo = resolve(spec_from_file(file, {"algo.grad_clip": 5})).problem.algo

    assert (algo.lr, algo.grad_clip) == (0.02, 5)
    assert (
        resolve(spec_from_names("dbc", "reach", {"algo.discount": 0.5})).problem.algo.gamma == 0.5
    )
    with pytest.raises(InputError, match="both are given"):
        resolve(spec_from_file(file, {"algo.lr": 0.1, "algo.learning_rate": 0.2}))
