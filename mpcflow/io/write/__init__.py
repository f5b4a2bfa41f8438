"""Writing a result into a folder of files."""
