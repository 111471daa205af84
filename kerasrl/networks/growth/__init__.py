"""Carries trained weights into a scene whose sensors or actions have changed.

`matching.py` finds what each part of the scene was, `axes.py` labels each variable's axes with
those parts, and `copying.py` copies by label.
"""
