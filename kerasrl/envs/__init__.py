"""Unity, Gymnasium and PettingZoo behind one Protocol."""
