"""`pycron why`: what became of a slot, in sentences."""
