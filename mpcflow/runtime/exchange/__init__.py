"""How rows get from the tasks that send them to those that receive them."""
