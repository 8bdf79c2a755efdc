.PHONY: test-torch-2.6 test-pillow-simd

OLDEST_TORCH := .venv-torch-2.6
# These compare error texts, and torch 2.6 raises the same errors with none.
WORDLESS := $(foreach n,2 4,--deselect 'tests/parity/test_errors.py::test_wrong_arguments[dataset$n-options$n]')

# It needs no install of its own: the extensions are built in place and do not link to torch.
$(OLDEST_TORCH)/installed: requirements/torch-2.6.txt | install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $<
	touch $@

test-torch-2.6: install $(OLDEST_TORCH)/installed  ## run the parity and resume tests on the oldest torch
	$(OLDEST_TORCH)/bin/python -m pytest -q $(WORDLESS) \
		tests/parity tests/resume tests/integrations/test_compat.py

PILLOW_SIMD := .venv-pillow-simd

$(PILLOW_SIMD)/PIL: | install-test
	CFLAGS=-mavx2 $(VENV)/bin/pip install -q --no-compile --no-deps --target $(@D) pillow-simd

test-pillow-simd: install-test $(PILLOW_SIMD)/PIL  ## compare with Pillow-SIMD, which needs AVX2 and libjpeg's headers
	PYTHONPATH=$(PILLOW_SIMD):$$PYTHONPATH $(VENV)/bin/python -m pytest -q tests/vision/test_pillow_simd.py
