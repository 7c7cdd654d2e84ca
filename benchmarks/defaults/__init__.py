"""Whether the defaults learn, on one suite of tasks. `__main__` says how to run it."""
