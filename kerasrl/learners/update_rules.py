from kerasrl.learners.off_policy import ReplayBatch  # noqa: F401  TRANSITIONAL
