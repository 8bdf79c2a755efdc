.PHONY: test-torch-2.6

OLDEST_TORCH := .venv-torch-2.6

# It needs no install of its own: the extensions are built in place and do not link to torch.
$(OLDEST_TORCH)/installed: requirements/torch-2.6.txt | install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $<
	touch $@

test-torch-2.6: install $(OLDEST_TORCH)/installed  ## run the parity and resume tests on the oldest torch
	$(OLDEST_TORCH)/bin/python -m pytest -q tests/parity tests/resume tests/integrations/test_compat.py
