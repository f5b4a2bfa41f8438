"""Plans and reports as text and as a page. It reads figures and computes none."""
