"""Plans and reports as a page."""
