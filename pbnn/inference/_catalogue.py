"""The methods by name, and from TOML files."""

from pbnn._files import FilePath, reading
from pbnn._settings import from_tagged, located, parse_toml
from pbnn.inference._dropout import Dropout
from pbnn.inference._gp import GPLimit
from pbnn.inference._laplace import Laplace
from pbnn.inference._mcmc import HMC, NUTS
from pbnn.inference._method import Method
from pbnn.inference._svi import SVI

METHODS: dict[str, type[Method]] = {
    method._name: method for method in (Laplace, NUTS, HMC, Dropout, SVI, GPLimit)
}


def read_method(path: FilePath) -> Method:
    """The inference method that a TOML file describes."""
    with reading(path) as file:
        table = parse_toml(file.read(), path)
    with located(path):
        return from_tagged(table, "method", METHODS)
