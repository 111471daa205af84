"""Why a run is not learning, and whether its game has changed. All of it only watches."""
