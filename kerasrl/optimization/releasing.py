from kerasrl.backend import release_memory  # noqa: F401  # TRANSITIONAL
