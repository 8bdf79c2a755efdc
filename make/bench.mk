.PHONY: bench

BENCH_VENV := .venv-peers
BENCH_RESULTS := build/bench/recipes.json
bench-site = $$($(1) -c "import sysconfig; print(sysconfig.get_path('purelib'))")

# The peers' environment sees the project's, so that torch is installed once.
$(BENCH_VENV)/.installed: requirements/bench-images.txt | install-test
	$(PYTHON) -m venv $(BENCH_VENV)
	echo "import site; site.addsitedir('$(call bench-site,$(PYTHON))')" \
		> "$(call bench-site,$(BENCH_VENV)/bin/python)/project.pth"
	$(BENCH_VENV)/bin/python -m pip install -q --no-compile -r $<
	touch $@

bench: install-test $(BENCH_VENV)/.installed  ## time the recipes against torch and the peers; IMAGES=folder for your JPEGs
	$(BENCH_VENV)/bin/python -m bench.images --peers --save $(BENCH_RESULTS) $(if $(IMAGES),--images "$(IMAGES)")
	$(BENCH_VENV)/bin/python -m bench.images.chart $(BENCH_RESULTS) bench/images.svg
