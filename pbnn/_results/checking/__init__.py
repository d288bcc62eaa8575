"""Whether a fit reproduces its own data: `Fitted.check`, and the verdict "misfit"."""
