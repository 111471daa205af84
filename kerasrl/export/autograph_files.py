from kerasrl.internals import removing_autograph_files  # noqa: F401  # TRANSITIONAL
