"""Rehearsal: a program run here, server by server, within a limit on work."""
