"""Normalises two runs, compares them, and checks the rules that hold for any run."""
