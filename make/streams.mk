# Recovery of iterable datasets.
.PHONY: bench-streams

bench-streams: install-test  ## time streams with costly states against torch, and the share of the checks
	$(PYTHON) -m bench.streams $(STREAMS_FLAGS)
