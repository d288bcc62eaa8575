"""The two files of a saved fit, whatever they hold. It needs no torch."""
