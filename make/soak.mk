# Long runs and sanitizers; see bench/README.md.
.PHONY: soak sanitize

SANITIZED := build/sanitized
SANITIZERS := -g -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED_TESTS := tests/unit/test_core.py tests/unit/test_plain.py tests/unit/test_shared_list.py \
	tests/parity/test_values.py tests/timeseries/test_windows.py tests/cache/test_store.py \
	tests/resume/test_digest.py tests/batched/test_sources.py tests/whole/test_channels_last.py \
	tests/language/test_packed.py tests/language/test_mixed.py tests/language/test_budget.py \
	tests/decoders/test_png.py tests/decoders/test_opencv.py tests/decoders/test_numpy_copies.py \
	tests/mistakes/test_reported.py

soak: sanitize test-images-sanitized
	$(PYTHON) -m bench.soak kills
	$(PYTHON) -m bench.soak streams
	$(PYTHON) -m bench.soak cache
	$(PYTHON) -m bench.soak flatness
	$(PYTHON) -m bench.soak scale

# Python itself leaks at exit. torch throws C++ exceptions, which ASan must see from the start.
sanitize: install-test
	rm -rf $(SANITIZED)
	CFLAGS="$(SANITIZERS)" $(PYTHON) setup.py -q build --build-base $(SANITIZED)/build --build-lib $(SANITIZED)
	cp -r tests pyproject.toml $(SANITIZED)/
	nm -D $(SANITIZED)/shmloader/_core*.so | grep -q __asan_
	cd $(SANITIZED) && ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(abspath $(PYTHON)) -m pytest -q --capture=sys $(SANITIZED_TESTS)
