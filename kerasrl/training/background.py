from kerasrl.background import _WAIT_SECONDS as WAIT_SECONDS  # noqa: F401  # TRANSITIONAL
