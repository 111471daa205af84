def __getattr__(name: str) -> object:  # TRANSITIONAL
    if name.startswith("__"):
        raise AttributeError(name)
    from kerasrl.envs import paths

    return getattr(paths, name)
