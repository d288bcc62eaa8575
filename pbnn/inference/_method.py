"""What every inference method is: frozen settings that can run on a program."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from pbnn._compiled import can_compile
from pbnn._errors import InputError, counted
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn._settings import Settings
from pbnn.models._program import Program

_FEWEST_ROWS = 30


def is_compiled(engine: str, program: Program, by_default: bool) -> bool:
    """Whether this choice of engine means the compiled one here."""
    if engine == "compiled" and not can_compile(program):
        raise InputError('engine="compiled" runs an MLP on the CPU. Use engine="auto".')
    return by_default if engine == "auto" else engine == "compiled"


def wary_of_few_rows(program: Program, found: Diagnostics) -> Diagnostics:
    """For methods that pick one value of each learnt scale."""
    learns = program.prior.precisions.any_learned or program.noise.any_learned
    if found.verdict == "failed" or not learns or len(program) >= _FEWEST_ROWS:
        return found
    advice = (
        f"Scales chosen from only {counted(len(program), 'row')} are uncertain, so the error bars "
        "may be much too narrow. Use NUTS, which averages over them."
    )
    return replace(found, verdict="usable", advice=advice)


class Method(Settings):
    _name: ClassVar[str]

    @abstractmethod
    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result: ...

    def _to_dict(self) -> dict[str, Any]:
        return {"method": self._name} | super()._to_dict()
