"""The environment Protocol, the kinds of environment, Gymnasium and PettingZoo."""


def __getattr__(name: str) -> object:  # TRANSITIONAL
    if name != "open_environment":
        raise AttributeError(name)
    from kerasrl.opening import open_environment

    return open_environment
