"""Why a run is not learning: checks that watch its stream, and change nothing in it."""
