"""A user's simulator table: from its rows to the tables of the states that can be reached."""

import re
import unicodedata
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blockrl.envs.common.errors import InputError
from blockrl.envs.discrete.contract import Simulator
from blockrl.envs.discrete.simulators.csv_columns import Sheet, read_sheet
from blockrl.envs.discrete.simulators.enumeration import MAX_ENTRIES

_WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0+)?")
_NUMPY_NUMBER = re.compile(r"-?\d\.\d+e[-+]\d\d")


class _Move(NamedTuple):
    successor: str
    reward: float
    row: int


def read_simulator(
    path: Path, starts: Sequence[str], horizon: int, actions: range, *, strict: bool = True
) -> Simulator:
    """Return the simulator in a CSV file, or raise `InputError`.

    It holds only the states that the starts can reach within the horizon, numbered in the order
    of reaching them, so the order of the rows does not matter.
    """
    required = ("state", "action", "next_state", "reward")
    sheet = read_sheet(path, "simulator table", required, ("step",), "reward", strict=strict)
    table = _Table(sheet, horizon, actions)
    return table.simulator(list(dict.fromkeys(table.find_start(start) for start in starts)))


class _Table:
    """The rows by step, state and action. A step of None stands for every step."""

    def __init__(self, sheet: Sheet, horizon: int, actions: range) -> None:
        self._sheet, self._horizon, self._actions = sheet, horizon, actions
        states, successors = _labels(sheet)
        unnamed: list[int | None] = [None] * len(states)
        steps = sheet.integers("step") if "step" in sheet.columns else unnamed
        self._first_step = _first_step(sheet, steps, horizon)
        self._first_rows: dict[str, int] = {}
        self._moves: dict[tuple[int | None, str, int], _Move] = {}
        columns = steps, states, sheet.integers("action"), successors, sheet.numbers("reward")
        for row, (step, state, action, successor, reward) in enumerate(zip(*columns, strict=True)):
            assert action is not None and reward is not None
            self._add(step, state, action, _Move(successor, reward, row))
        self._check_spelling(successors)

    def find_start(self, start: str) -> str:
        """Return the table's label for a start."""
        forms = [unicodedata.normalize(form, start.strip()) for form in ("NFC", "NFD")]
        for label in (start.strip(), _whole(start.strip()), *forms):
            if label in self._first_rows:
                return label
        near = get_close_matches(start, self._first_rows, n=1) or [next(iter(self._first_rows))]
        raise InputError(
            f"env.start: state {start!r} has no rows in {self._sheet.path}. Give a label from its "
            f"state column, such as {near[0]!r}, or a list of them in square brackets."
        )

    def simulator(self, starts: list[str]) -> Simulator:
        """Return the tables, found by walking forward from the starts."""
        numbers = {label: number for number, label in enumerate(starts)}
        layers = 1 if self._first_step is None else self._horizon
        found: list[tuple[int, int, list[_Move]]] = []
        frontier = starts
        for step in range(self._horizon):
            known, reached = len(numbers), {}
            for state in filter(self._first_rows.__contains__, frontier):
                moves = [self._move(step, state, action) for action in self._actions]
                found.append((step % layers, numbers[state], moves))
                for move in moves:
                    reached[move.successor] = numbers.setdefault(move.successor, len(numbers))
            self._check_size(len(numbers))
            # With no step column, one visit to a state is enough.
            frontier = [label for label, n in reached.items() if layers > 1 or n >= known]

        shape = (layers, len(numbers), len(self._actions))
        successors = np.broadcast_to(np.arange(len(numbers))[:, None], shape).copy()
        rewards = np.zeros(shape)
        for layer, number, moves in found:
            successors[layer, number] = [numbers[move.successor] for move in moves]
            rewards[layer, number] = [move.reward for move in moves]
        return Simulator(
            successors=np.broadcast_to(successors, (self._horizon, *shape[1:])),
            rewards=np.broadcast_to(rewards, (self._horizon, *shape[1:])),
            starts=tuple(range(len(starts))),
            ended=np.array([label not in self._first_rows for label in numbers]),
            labels=tuple(numbers),
        )

    def _add(self, step: int | None, state: str, action: int, move: _Move) -> None:
        if action not in self._actions:
            raise self._sheet.error(
                move.row,
                f"there is no action {action}. Use the environment's own numbers, "
                f"{self._actions[0]} to {self._actions[-1]}.",
            )
        self._first_rows.setdefault(state, move.row)
        earlier = self._moves.setdefault((step, state, action), move)
        if earlier[:2] == move[:2]:
            return
        place, clash = (0, "successors") if earlier.successor != move.successor else (1, "rewards")
        raise self._sheet.error(
            move.row,
            f"action {action} in state {state!r} has two {clash}: {move[place]!r} here, and "
            f"{earlier[place]!r} on line {self._sheet.lines[earlier.row]}. The simulator is "
            "deterministic: keep the intended outcome, and leave slips to algo.eta.",
        )

    def _move(self, step: int, state: str, action: int) -> _Move:
        written = None if self._first_step is None else step + self._first_step
        move = self._moves.get((written, state, action)) or self._moves.get((None, state, action))
        if move is None:
            when = "" if written is None else f" at step {written}"
            raise self._sheet.error(
                self._first_rows[state],
                f"state {state!r} can be reached{when}, but has no row for action {action}"
                f"{when and ' there'}. Add it; only a state with no rows at all ends the episode.",
            )
        return move

    def _check_spelling(self, successors: list[str]) -> None:
        """Refuse what would silently end the episode, though it looks like a state with rows."""
        spellings = {_loosely(state): state for state in self._first_rows}
        for row, successor in enumerate(successors):
            if successor not in self._first_rows and _loosely(successor) in spellings:
                both = successor, spellings[_loosely(successor)]
                hidden = len({unicodedata.normalize("NFC", label) for label in both}) == 1
                other_form = f", in another Unicode form ({both[0]!a}, {both[1]!a})" * hidden
                raise self._sheet.error(
                    row,
                    f"next_state {both[0]!r} has no rows, but {both[1]!r} has{other_form}. "
                    "Spell them alike, or rename the one that ends the episode.",
                )

    def _check_size(self, states: int) -> None:
        if self._horizon * states * len(self._actions) > MAX_ENTRIES:
            raise InputError(
                f"{self._sheet.path}: {self._horizon:,} steps × at least {states:,} reachable "
                f"states × {len(self._actions):,} actions pass the limit of {MAX_ENTRIES:,}. "
                "Lower env.horizon, or merge states."
            )


def _labels(sheet: Sheet) -> tuple[list[str], list[str]]:
    """Return both columns of states. Where all are whole numbers, 3.0 is the same as 3."""
    states, successors = sheet.columns["state"], sheet.columns["next_state"]
    plain = {label: _whole(label) for label in {*states, *successors}}
    if not all(plain.values()):
        return states, successors
    return [plain[label] for label in states], [plain[label] for label in successors]


def _whole(label: str) -> str:
    """Return a whole number without its decimals, and for any other label nothing."""
    if _NUMPY_NUMBER.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    found = _WHOLE_NUMBER.fullmatch(label)
    return found[1] if found else ""


def _loosely(label: str) -> str:
    """Return what labels share that differ in case, spaces, Unicode form or a number's zeros."""
    label = "".join(unicodedata.normalize("NFKC", label).casefold().split()).removeprefix("+")
    number = _whole(label)
    return re.sub(r"^(-?)0+(?=\d)", r"\1", number) if number else label


def _first_step(sheet: Sheet, steps: list[int | None], horizon: int) -> int | None:
    """Return whether steps count from 0 or from 1, or None if no row names one."""
    named = [step for step in steps if step is not None]
    if not named:
        return None
    least, for_every_step = min(named), len(named) < len(steps)
    if least == 0 or (least == 1 and not for_every_step):
        return least
    if least > 0 and for_every_step and max(named) == horizon:
        return 1
    remedy = (
        f"It is unclear whether steps count from 0 or 1: repeat a row with step 0 or {horizon}."
        if for_every_step and least > 0
        else "Count steps from 0 or from 1."
    )
    raise sheet.error(steps.index(least), f"the lowest step is {least}. {remedy}")
