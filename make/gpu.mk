# The GPU's tests; see docs/gpus.md.
.PHONY: test-gpu

test-gpu: install
	$(PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no CUDA device')"
	$(PYTHON) -m pytest -q -m gpu tests/device
	$(PYTHON) -m bench.gpu
