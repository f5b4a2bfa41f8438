"""One rule for each behaviour of a kernel. A new file here joins the others by itself."""
