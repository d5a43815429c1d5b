"""Trains register allocation policies. Only the command `tencast mlgo` is public."""
