"""What follows for each node from the plan alone, with no row read."""
