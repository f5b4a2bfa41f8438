"""How a sketch gets through each kind of node."""
