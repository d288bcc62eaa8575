"""A saved stack: each member as it would be saved alone, but with the rows stored once."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from pbnn._data import InputEncoder
from pbnn._data.bundles import restored_encoder
from pbnn._data.source import Source
from pbnn._errors import InputError, InputWarning, counted
from pbnn._files import FilePath
from pbnn._results import archive, probes
from pbnn._results.approximation import Approximation, under
from pbnn._results.archive import Absent, Arrays, StoredFit
from pbnn._results.checking.outcome import Outcome
from pbnn._results.diagnostics import Diagnostics
from pbnn._settings import located
from pbnn._storage import pair
from pbnn._version import __version__

_FEATURES = "data/features"


class StoredStack(NamedTuple):
    """The parts of a `Stack` that its files hold."""

    members: dict[str, StoredFit]
    weights: np.ndarray
    computation: Diagnostics
    checked: Outcome | None
    lineage: tuple[str, ...]


def is_stack(header: Mapping[str, Any]) -> bool:
    return "members" in header


def write(path: FilePath, stack: StoredStack, force: bool) -> None:
    headers, each, rows = zip(*map(archive.packed, stack.members.values()), strict=True)
    if isinstance(rows[0], Absent):
        joined, key = None, rows[0].key.partition("-")[0]
    else:
        encoders = [one.outline.inputs for one in stack.members.values()]
        joined = _once(list(rows), encoders)
        key = pair.key_of(joined)
    header = {
        "written_by": __version__,
        "members": dict(zip(stack.members, headers, strict=True)),
        "weights": stack.weights.tolist(),
        "diagnostics": asdict(stack.computation),
        "check": stack.checked and asdict(stack.checked),
        "rows": key,
        "lineage": list(stack.lineage),
    }
    pair.write(path, header, _numbered(each), joined, force)


def _numbered(each: Sequence[Arrays]) -> Arrays:
    return {f"member/{at}/{name}": own[name] for at, own in enumerate(each) for name in own}


def _once(each: list[Arrays], encoders: list[InputEncoder]) -> Arrays:
    """What all the members hold alike, and then what is each one's own."""
    encoded: dict[InputEncoder, np.ndarray] = {}
    for own, inputs in zip(each, encoders, strict=True):
        if inputs.columns and np.array_equal(own[_FEATURES], _features(inputs, own, encoded)):
            del own[_FEATURES]
    common = {
        name: array
        for name, array in each[0].items()
        if all(name in own and np.array_equal(own[name], array, equal_nan=True) for own in each)
    }
    return common | _numbered(
        [{k: one for k, one in own.items() if k not in common} for own in each]
    )


def _features(
    inputs: InputEncoder, rows: Arrays, encoded: dict[InputEncoder, np.ndarray]
) -> np.ndarray:
    """From the table itself, since members may scale it differently."""
    if inputs not in encoded:
        source = Source.restore(inputs, under("source/", rows))
        assert source.X is not None
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # as the fit warned
            encoded[inputs] = inputs.encode_training(
                source.X.iloc[source.rows.searchsorted(rows["data/rows"])]
            )
    return encoded[inputs]


def restored(
    stored: dict[str, Any],
    arrays: Arrays,
    rows: Arrays | Absent,
    approximations: Mapping[str, type[Approximation]],
    code: Mapping[str, Any],
) -> StoredStack:
    headers, members = stored["members"], {}
    handed = {name: _handed_out(name, given, headers) for name, given in code.items()}
    encoded: dict[InputEncoder, np.ndarray] = {}
    for at, (name, header) in enumerate(headers.items()):
        own: Arrays | Absent
        if isinstance(rows, Absent):  # a member that is saved alone must not claim the stack's rows
            own = rows._replace(key=f"{rows.key}-{at}")
        else:
            own = rows | under(f"member/{at}/", rows)
            if _FEATURES not in own:
                own[_FEATURES] = _features(restored_encoder(header["inputs"]), own, encoded)
        own_code = {kind: given.get(name) for kind, given in handed.items()}
        with located(f"member {name}"):
            members[name] = archive.restored(
                header, under(f"member/{at}/", arrays), own, approximations, own_code
            )
    checked = stored["check"] and Outcome(**stored["check"])
    weights, computation = np.array(stored["weights"], float), Diagnostics(**stored["diagnostics"])
    return StoredStack(members, weights, computation, checked, tuple(stored["lineage"]))


def _handed_out(kind: str, given: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
    """A user's module or likelihood, for each member that had one."""
    names = [name for name, one in headers.items() if kind in probes.users_code(one["model"])]
    if given is not None and not names:
        raise InputError(f"no member has a {kind} of your own. Leave {kind} out.")
    if not isinstance(given, list | tuple):
        return dict.fromkeys(names, given)
    if len(given) != len(names):
        raise InputError(
            f"{kind} is a list of {len(given)}, but the stack has {counted(len(names), 'member')} "
            f"with a {kind} of your own. Give one for them all, or one for each, in order."
        )
    return dict(zip(names, given, strict=True))
