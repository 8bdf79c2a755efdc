.PHONY: bench-cache

bench-cache: install-test  ## time a cache that never hits, one with half the room, and an index of 10 million entries
	$(PYTHON) -m bench.cache
