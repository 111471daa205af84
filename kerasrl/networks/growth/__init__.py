"""Carries trained weights into a scene whose sensors or actions have changed.

`matching.py` guesses what each part of the scene was, `copying.py` moves the weights accordingly,
and `readings.py` checks the guess against the first steps that are played.
"""
