"""How often `check` calls a misfit on data that were drawn from the model that is fitted.

Each case draws one network from the prior, and one table of targets from that. The likelihoods,
methods and sizes take turns. The fits are short, and any that fails its diagnostics is checked too.
"""

import argparse
import warnings

import joblib
import numpy as np

import pbnn

ROWS = (30, 100, 300, 1_000, 60, 200, 500)
METHODS = {
    "nuts": pbnn.NUTS(draws=100, warmup=100, chains=2, max_depth=6),
    "laplace": pbnn.Laplace(),
    "hmc": pbnn.HMC(draws=100, warmup=100, chains=2, steps=30),
    "dropout": pbnn.Dropout(steps=1_500),
    "gp": pbnn.GPLimit(),
    "svi": pbnn.SVI(steps=300, lr=0.04),
}
NOISE = pbnn.Learned(0.3, shape=1.0)  # the default's prior is too vague to draw data from
PRIOR = pbnn.Prior(weight=pbnn.Learned(1.5, shape=3.0), bias=pbnn.Learned(0.7, shape=3.0))
# Each with targets that give the shapes and the classes.
LIKELIHOODS = {
    "gaussian": (pbnn.Gaussian(NOISE), [0.1, 0.7]),
    "student-t": (pbnn.StudentT(noise=NOISE), [0.1, 0.7]),
    "poisson": (pbnn.Poisson(), [0, 3]),
    "heteroscedastic": (pbnn.Heteroscedastic(), [0.1, 0.7]),
    "bernoulli": (pbnn.Bernoulli(), ["a", "b"]),
    "two targets": (pbnn.Gaussian(NOISE), [[0.1, 0.2], [0.7, 0.9]]),
    "negative binomial": (pbnn.NegativeBinomial(pbnn.Learned(0.5, shape=3.0)), [0, 3]),
    "categorical": (pbnn.Categorical(), ["a", "b", "c"]),
    "log": (pbnn.Gaussian(NOISE), [0.1, 0.7]),
    "censored": (pbnn.Gaussian(NOISE), [0.1, 0.7]),
    "proportion": (pbnn.Proportion(0.3, zeros=0.05, ones=0.05), [0.1, 0.7]),
    "mixture": (pbnn.Mixture(), [0.1, 0.7]),
    "hurdle": (pbnn.Hurdle(pbnn.Poisson()), [0, 3]),
}
NOT_FOR_GP = ("student-t", "heteroscedastic", "proportion", "mixture", "hurdle")


def fitted(case: int) -> tuple[str, pbnn.Posterior]:
    name, method = (list(kinds)[case % len(kinds)] for kinds in (LIKELIHOODS, METHODS))
    rows, rng = ROWS[case % len(ROWS)], np.random.default_rng(case)
    if method == "gp" and (rows > 500 or name in NOT_FOR_GP):
        method = "nuts"
    likelihood, examples = LIKELIHOODS[name]
    transform = "log" if name == "log" else None
    model = pbnn.BNN(pbnn.MLP([8]), likelihood, PRIOR, standardize=False, transform=transform)
    X = rng.normal(size=(rows, rng.integers(1, 7)))
    prior = pbnn.sample_prior(model, X[: len(examples)], examples, draws=1, seed=case)
    y, given = prior.predict(X).sample(1, seed=case)[0], {}
    if name == "censored":
        limit = rng.normal(y.mean() + y.std(), y.std(), rows)
        y, given = np.minimum(y, limit), {"censored": (y > limit).astype(int)}
    posterior = pbnn.fit(model, X, y, METHODS[method], seed=case, progress=False, **given)
    return f"{name}, {method}, {rows} rows", posterior


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=100)
    arguments, misfits = parser.parse_args(), 0
    with joblib.parallel_config(n_jobs=1), warnings.catch_warnings(action="ignore"):
        for case in range(arguments.first, arguments.first + arguments.cases):
            title, posterior = fitted(case)
            if failed := posterior.check().query("not ok").index.tolist():
                misfits += 1
                print(f"{case} ({title}, {posterior.diagnostics().verdict}): {', '.join(failed)}")
    print(f"{misfits} of {arguments.cases} fits fail a check.")


if __name__ == "__main__":
    main()
