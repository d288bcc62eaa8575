"""Fits that are made once in a run of the tests, whichever worker needs them first."""

import pickle
from functools import cache, wraps

from filelock import FileLock

folder = None  # which `conftest.py` sets for each run


def shared(fit):
    """Like `functools.cache`, for a function from a few words to a `Posterior`."""

    @cache
    @wraps(fit)
    def shared_fit(*words):
        if folder is None:  # in a process that a test has started
            return fit(*words)
        path = folder / "-".join([fit.__module__, fit.__name__, *words])
        with FileLock(f"{path}.lock"):
            if path.exists():
                return pickle.loads(path.read_bytes())
            posterior = fit(*words)
            path.write_bytes(pickle.dumps(posterior))
        # Otherwise a test of pickling might only ever compare two copies.
        X, copy = posterior.training_data[0][:2], pickle.loads(path.read_bytes())
        assert copy.predict(X).to_frame().equals(posterior.predict(X).to_frame())
        return posterior

    return shared_fit
