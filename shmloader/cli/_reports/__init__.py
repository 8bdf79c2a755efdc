"""Shows the benchmark's results on a terminal or as a page."""
