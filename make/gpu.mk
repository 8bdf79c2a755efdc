# The GPU's tests and benchmarks, on a machine with its own torch and no network.
# See CONTRIBUTING.md.
.PHONY: gpu-kit test-gpu

GPU_KIT_PYTHON ?= 3.12
GPU_PYTHON ?= $(firstword $(wildcard $(PYTHON)) $(BASE_PYTHON))
GPU_DEVICE ?= cuda
GPU_RESULTS ?= build/gpu-results

gpu-kit: dist
	$(PACKAGE_VENV)/bin/python scripts/gpu_kit.py pack --python-version $(GPU_KIT_PYTHON)

test-gpu:
	$(GPU_PYTHON) scripts/gpu_kit.py run --device $(GPU_DEVICE) --results "$(GPU_RESULTS)" \
		$(if $(GPU_PHOTOS),--photos "$(GPU_PHOTOS)")
