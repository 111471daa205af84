"""Carries trained weights into a scene whose sensors or actions have changed.

`matching.py` guesses what each part of the scene was, `axes.py` labels each variable's axes with
those parts, `copying.py` copies by label, and `readings.py` holds the guess against what is seen.
"""
