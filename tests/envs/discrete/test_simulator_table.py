import contextlib
import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.simulators import csv_columns as sheet
from blockrl.envs.discrete.simulators import table

HEADER = "state,action,next_state,reward\n"
PLAIN = HEADER + "a,0,b,-0.25\na,1,a,0\nb,0,end,1500.5\nb,1,a,-1\n"
NOTED = HEADER.replace("\n", ",note\n")
seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def read(tmp_path):
    def read(text, starts=("a",), horizon=3, actions=range(2), encoding="utf-8"):
        path = tmp_path / "world.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return table.read_simulator(path, starts, horizon, actions)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ",").replace("1500", "1.500"),
        PLAIN.replace(",", "\t").replace("-", "−"),
        PLAIN.replace(",", "   "),
        PLAIN.replace("1500.5", '"1,500.5"').replace("-1", "(1)"),
        PLAIN.replace("-0.25", '"-0,25"').replace("1500.5", '"1 500,5"'),
        'My "world": state, action\n\n' + PLAIN.replace("\nb,0", "\n,,,\n# B\n" + HEADER + "b,0"),
        PLAIN.replace(HEADER, " State , ACTION , Next State , Reward ,\n"),
        PLAIN + "a,0.0,b,-2.5e-1\nunreachable,0,a,7\n",
        ",reward,note,next_state,state,action\n0,-1,x,a,b,1\n1,1500.5,,end,b,0\n"
        '2,0,"y,\nz",a,a,1\n3,-.25,,b,a,0',
    ],
)
def test_a_table_means_the_same_however_it_is_saved(read, text):
    simulator = read(text)

    assert simulator.labels == ("a", "b", "end")
    assert simulator.successors.tolist() == [[[1, 0], [2, 0], [2, 2]]] * 3
    assert simulator.rewards.tolist() == [[[-0.25, 0], [1500.5, -1], [0, 0]]] * 3
    assert simulator.ended.tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "a,0,a,-0.25\n", "line 6: .*two successors: 'a' here, and 'b' on line 2"),
        (PLAIN + "a,0,b,3\n", "line 6: .*two rewards"),
        (PLAIN.replace("b,1,a,-1\n", ""), "line 4: state 'b' .*no row for action 1"),
        (PLAIN.replace("0.25", "0,25"), "line 2: there are 5 cells.*decimal comma"),
        (HEADER + 'a,0,a,"1,000"\na,1,a,0\n', "line 2: .*thousands"),
        ((HEADER + "a,0,a,0\na,1,a,1.000\n").replace(",", ";"), "line 3: .*thousands"),
        (PLAIN.replace("-1\n", '"-1,5"\n'), "line 5: .*line 2.*one decimal mark"),
        (PLAIN.replace("-1\n", "nan\n"), "line 5: reward is 'nan'"),
        (PLAIN.replace("-1\n", "1e999\n"), "line 5: .*finite"),
        (PLAIN.replace("-1\n", "-\n"), "line 5: .*finite"),
        (PLAIN.replace("-1\n", "\n"), "line 5: reward is empty"),
        (PLAIN.replace("b,1", "b,left"), "line 5: action is 'left'"),
        (PLAIN.replace("b,1", "b,0.5"), "line 5: .*whole number"),
        (PLAIN.replace("b,1", "b,2"), "line 5: there is no action 2.*0 to 1"),
        (PLAIN.replace("b,1,a", "b,1,A"), "line 5: next_state 'A' has no rows, but 'a' has"),
        (PLAIN.replace("b,1,a", 'b,1,"a'), "line 5: .*quotes"),
        ("Title\n" + PLAIN.replace("next_state", "next"), "line 2: .*no column named next_state"),
        (PLAIN.replace("reward", "reward,Reward"), "line 1: .*two reward columns"),
        (HEADER + "a,0,1.0,0\na,1,1,0\n1,0,a,0\n1,1,a,0", "line 2: .*'1.0' has no rows, but '1'"),
        (HEADER + "a,0,01,0\na,1,1,0\n1,0,a,0\n1,1,a,0", "line 2: .*'01' has no rows, but '1'"),
        (HEADER + "a,0,e\u0301,0\na,1,é,0\né,0,a,0\né,1,a,0", "line 2: .*another Unicode form"),
        (NOTED + "a,0,a,-0,5\na,1,a,1,5\n", "line 2: -0,5 may be two cells, or one number"),
        (NOTED + "a,0,a,1,5\na,1,a,0,12\n", "line 2: 1,5 may be two cells.*Write 1.5"),
        (NOTED + "a,0,a,1,0\na,1,a,0,1\na,1,a,0,1\n", "line 3: 0,1 may be"),
        (NOTED.replace("note", "done") + "a,0,a,1,5\na,1,a,1,5\n", "line 2: 1,5 may be"),
        (NOTED + "a,0,a,1\na,1,a,2,5\n", "line 3: 2,5 may be"),
        (NOTED + "a,0,a,1,\na,1,a,2,5,\n", "line 3: 2,5 may be"),
        (NOTED + "a,0,a,1,far\na,1,a,2,5\n", "line 3: 2,5 may be"),
        (PLAIN.replace("end", "крыша").encode("cp1251"), "Save it as UTF-8"),
        (HEADER, "no rows follow"),
        ("", "needs a header"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
        (HEADER + "aa,0,aa,0\n", "env.start: state 'a' has no rows.*'aa'"),
        ("step," + HEADER + "2,a,0,a,0\n", "line 2: the lowest step is 2"),
        ("step," + HEADER + ",a,0,a,0\n,a,1,a,0\n1,a,0,a,5\n", "line 4: .*from 0 or 1"),
        ("step," + HEADER + "1,a,0,a,0\n1,a,1,a,0\n", "reached at step 2, but has no row"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("name", "rewards", "cells"),
    [("done", "10", "10"), ("Prob", "10", "11"), ("id", "10", "12"), ("n", ["1", "0.0"], "57")],
)
def test_a_further_column_that_cannot_hold_decimals_is_skipped(read, name, rewards, cells):
    rows = [f"a,{action},a,{rewards[action]},{cells[action]}\n" for action in (0, 1)]

    assert read(NOTED.replace("note", name) + "".join(rows)).rewards[0, 0].tolist() == [1, 0]


@pytest.mark.parametrize("names", ["state action next_state reward", HEADER.strip()])
@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_what_numpy_saves_is_read(read, names, delimiter):
    file = io.StringIO()
    np.savetxt(file, [[0, 0, 0, -0.5], [0, 1, 12, 1]], header=names, delimiter=delimiter)

    simulator = read(file.getvalue(), ["0"])
    assert (simulator.labels, simulator.rewards[0, 0].tolist()) == (("0", "12"), [-0.5, 1])


@settings(seeded, max_examples=300)
@given(
    labels=st.lists(
        st.text('a1.0,;"#| \t\n\r\\-éж', min_size=1, max_size=5).filter(lambda s: s == s.strip()),
        min_size=2,
        max_size=4,
        unique=True,
    ),
    rewards=st.lists(st.integers(-2000, 2000) | st.floats(-1e9, 1e9), min_size=3, max_size=3),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    by_pandas=st.booleans(),
)
def test_what_pandas_or_csv_writes_reads_back_or_is_refused(
    read, labels, rewards, delimiter, quoting, by_pandas
):
    rows = [[a, 0, b, reward] for a, b, reward in zip(labels, labels[1:], rewards, strict=False)]
    file, names = io.StringIO(newline=""), HEADER.strip().split(",")
    if by_pandas:
        table = pd.DataFrame(rows, columns=names)
        table.to_csv(file, sep=delimiter, quoting=quoting, lineterminator="\r\n")
    else:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([names, *rows])

    try:
        simulator = read(file.getvalue(), labels[:1], horizon=4, actions=range(1))
    except InputError as error:
        assert "Spell them alike" in str(error) or "thousands" in str(error)
    else:
        numbered = all(re.fullmatch(r"-?\d+([.,]0+)?", label) for label in labels)
        assert numbered or simulator.labels == tuple(labels)
        assert simulator.rewards[0, : len(rows), 0].tolist() == rewards[: len(rows)]


def test_clear_cases_in_a_column_settle_the_others(read):
    semicolons = HEADER.replace(",", ";")

    assert read(semicolons + "a;0;a;1,000\na;1;a;0,5\n").rewards[0, 0, 0] == 1
    assert read(semicolons + "a;0;a;1.000\na;1;a;0,5\n").rewards[0, 0, 0] == 1000
    assert read(HEADER + "a,0,a,1.000\na,1,a,0\n").rewards[0, 0, 0] == 1


@pytest.mark.parametrize("first", [0, 1])
def test_steps_count_from_zero_or_one(read, first):
    rows = "".join(f"{first + step},a,5,a,{10 * step}\n" for step in range(4))

    assert read("step," + HEADER + rows, actions=range(5, 6)).rewards.ravel().tolist() == [
        0,
        10,
        20,
    ]


@pytest.mark.parametrize(("step", "rewards"), [(0, [9, 1, 1]), (3, [1, 1, 9])])
def test_a_row_with_no_step_holds_wherever_none_has_one(read, step, rewards):
    text = f"step,{HEADER},a,0,a,1\n{step},a,0,a,9\n"

    assert read(text, actions=range(1)).rewards.ravel().tolist() == rewards


def test_numbered_states_may_be_written_as_floats_but_other_labels_are_kept(read):
    numbered = read(HEADER + "0,0,1.0,0\n1,0,0.0,0\n", ["0.0"], actions=range(1))
    named = read(HEADER + "1,0,1.10,0\n1,1,1.1,0\n", ["1"])

    assert (numbered.labels, numbered.ended.any()) == (("0", "1"), False)
    assert named.labels == ("1", "1.10", "1.1")


def test_only_states_within_the_horizon_are_kept(read):
    chain = HEADER + "".join(f"{state},0,{state + 1},1\n" for state in range(500))

    simulator = read(chain, ["10", "100", "10"], horizon=2, actions=range(1))
    assert simulator.labels == ("10", "100", "11", "101", "12", "102")
    assert simulator.starts == (0, 1)
    assert not simulator.ended.any()


@pytest.mark.parametrize(
    ("module", "limit"), [(sheet, "MAX_ROWS"), (sheet, "MAX_BYTES"), (table, "MAX_ENTRIES")]
)
def test_limits_are_enforced_and_stated(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)

    with pytest.raises(InputError, match="limit of 3"):
        read(PLAIN)


@seeded
@given(
    labels=st.lists(
        st.from_regex(r'[a-zé][a-z0-9,;"#]{0,4}', fullmatch=True),
        min_size=2,
        max_size=6,
        unique=True,
    ),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], ["A title"], ["Moves; by state, and action", ""]]),
    seed=st.integers(0, 1000),
)
def test_any_table_in_any_dialect_plays_as_it_was_written(
    read, labels, delimiter, mark, newline, encoding, case, title, seed
):
    rng = np.random.default_rng(seed)
    moves = {
        (state, action): (labels[rng.integers(len(labels))], int(rng.integers(-9999, 9999)) / 100)
        for state in labels[:-1]
        for action in range(2)
    }
    rows = [[s, str(a), s2, str(r).replace(".", mark)] for (s, a), (s2, r) in moves.items()]
    rows = [[case(name) for name in HEADER.strip().split(",")], *rng.permutation(rows).tolist()]
    order = rng.permutation(4)

    def quoted(cell):
        return '"' + cell.replace('"', '""') + '"' if set(cell) & {delimiter, '"'} else cell

    lines = title + [delimiter.join(quoted(row[column]) for column in order) for row in rows]
    simulator = read(newline.join(lines), labels[:1], horizon=8, encoding=encoding)

    label, state = labels[0], simulator.starts[0]
    for step, action in enumerate(rng.integers(2, size=8)):
        label, reward = moves.get((label, action), (label, 0))
        assert simulator.rewards[step, state, action] == reward
        state = simulator.successors[step, state, action]
        assert (simulator.labels[state], simulator.ended[state]) == (label, label == labels[-1])


@settings(seeded, max_examples=300)
@given(
    edits=st.lists(
        st.tuples(
            st.integers(0, len(PLAIN)), st.integers(0, 3), st.text('ab01,;".-e\n\t #(é', max_size=4)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_a_damaged_table_is_read_or_refused_but_never_crashes(read, edits):
    text = PLAIN
    for place, deleted, inserted in edits:
        text = text[:place] + inserted + text[place + deleted :]

    with contextlib.suppress(InputError):
        simulator = read(text)
        assert np.isfinite(simulator.rewards).all()
        assert simulator.successors.max() < simulator.states
