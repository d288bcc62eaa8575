"""What every inference method is: frozen settings that can run on a program."""

from abc import abstractmethod
from typing import Any, ClassVar

from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn._settings import Settings
from pbnn.models._program import Program


class Method(Settings):
    _name: ClassVar[str]

    @abstractmethod
    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result: ...

    def _to_dict(self) -> dict[str, Any]:
        return {"method": self._name} | super()._to_dict()
