"""The FROM clause: what can stand in it, and how that is joined."""
