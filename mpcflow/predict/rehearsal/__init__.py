"""Rehearsal: a program run server by server, within a limit on work."""
