"""The commands: wiring and printing only."""
