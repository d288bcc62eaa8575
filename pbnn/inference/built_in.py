"""What the built-in methods share: names for files, and the choice of an engine."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError, counted, warn
from pbnn._files import FilePath, reading
from pbnn._progress import Monitor
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.method import NOT_STORED, Method
from pbnn._results.result import Result
from pbnn._settings import Settings, from_tagged, located, parse_toml
from pbnn.inference.head import on_head
from pbnn.models import compiled
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program, check_program
from pbnn.models.rows import Rows

METHODS: dict[str, type["BuiltInMethod"]] = {}

_MIN_ROWS = 30  # from which one value of each scale is a fair summary
_MIN_TO_RESUME = 100  # rows; with fewer a fresh fit is quick, and one row can change its choices


class BuiltInMethod(Settings, Method):
    """Frozen settings that files can describe. Its `_name` enters it in `METHODS`."""

    _name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_name" in vars(cls):
            METHODS[cls._name] = cls

    @abstractmethod
    def _infer(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        """Like `run`, but the result keeps the method's own form, evidence and diagnostics."""

    @abstractmethod
    def _resume(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        """Like `_infer`, from the method's own result on most of these rows."""

    @property
    def _has_users_run(self) -> bool:
        return type(self).run is not BuiltInMethod.run

    def _fit(self, model: BoundModel, data: Rows, seed: int, monitor: Monitor) -> Result:
        if self._has_users_run:
            return super()._fit(model, data, seed, monitor)
        return on_head(model, data, partial(self._infer, seed=seed, monitor=monitor))

    def _update(
        self, model: BoundModel, data: Rows, earlier: Result, seed: int, monitor: Monitor
    ) -> Result:
        if earlier.approximation.has_chains:  # a subclass's own `run` leaves no state to resume
            resumes = self._can_extend(earlier)
        else:
            resumes = len(data) >= _MIN_TO_RESUME and not model.network.is_linear
        if self._has_users_run or not (resumes or self._keeps_weights):
            return self._fit(model, data, seed, monitor)
        resume = partial(self._resume, earlier=earlier, seed=seed, monitor=monitor)
        return on_head(model, data, resume)

    def run(self, program: Program, seed: int) -> dict[str, Tensor]:
        """The method's draws by site, for use inside a `Method` of your own."""
        model = check_program(program, f"{self!r}.run").model
        infer = partial(self._infer, seed=_checks.seed(seed), monitor=Monitor())
        approximation = on_head(model, program.rows, infer).approximation
        with torch.no_grad():
            sample = approximation.export()
        if sample.weights is None:
            raise InputError(f"{self!r} has no weights to draw. Use it through fit.")
        if approximation.is_linearised:
            warn(
                f"The draws of {self!r} are weights of the linearised network, and predict far "
                "worse through the full one. To predict, pass the method to fit."
            )
        sites = model.site_values(sample.weights(), sample.alpha, sample.beta)
        return {name: draws.unflatten(0, (sample.chains, -1)) for name, draws in sites.items()}

    def _to_dict(self) -> dict[str, Any]:
        return {"method": self._name} | super()._to_dict()

    def _without_code(self, settings: Mapping[str, Any], result: Result) -> Method:
        return stored_method(settings, result)


def stored_method(settings: Mapping[str, Any], result: Result) -> Method:
    """The method of a stored fit, which can run again only if its settings describe all of it.

    A subclass's further settings do not matter where the built-in method made the result itself.
    """
    if (kind := METHODS.get(settings["method"])) is None:
        return NOT_STORED
    known = {one.name: settings[one.name] for one in fields(kind) if one.name in settings}
    try:
        method = kind._from_dict(known)
    except InputError:  # as for a guide of the user's own
        return NOT_STORED
    is_whole = len(known) + 1 == len(settings)
    return method if is_whole or method._can_extend(result) else NOT_STORED


def read_method(path: FilePath) -> Method:
    r"""The inference method that a TOML file describes.

    Examples:
        >>> from pathlib import Path
        >>> import pbnn
        >>> _ = Path("method.toml").write_text('method = "nuts"\ndraws = 1000')
        >>> pbnn.read_method("method.toml")
        NUTS(draws=1000)
    """
    with reading(path) as file:
        table = parse_toml(file.read(), path)
    with located(path):
        return from_tagged(table, "method", METHODS)


def runs_compiled(engine: str, model: BoundModel, is_worthwhile: bool = True) -> bool:
    """Whether this choice of engine means the compiled one here."""
    if engine != "compiled" and not (engine == "auto" and is_worthwhile):
        return False
    obstacle = compiled.obstacle(model)
    if obstacle and engine == "compiled":
        raise InputError(f'engine="compiled" cannot run this model: {obstacle}. Use engine="auto".')
    if obstacle == compiled.JIT_DISABLED:
        warn(f"{obstacle}, so this fit takes many times as long.", RuntimeWarning)
    return obstacle is None


def downgraded_on_few_rows(found: Diagnostics, model: BoundModel, rows: int) -> Diagnostics:
    """For methods that pick one value of each learnt scale."""
    if found.verdict == "failed" or not model.learns_scales or rows >= _MIN_ROWS:
        return found
    advice = (
        f"Scales chosen from only {counted(rows, 'row')} are uncertain, so the error bars "
        "may be much too narrow. Use NUTS, which averages over them."
    )
    return replace(found, verdict="usable", advice=advice)
