.PHONY: test-frameworks bench-timeseries

# They need no install of their own: the extensions are built in place, for any Python from 3.11.
.venv-mxnet/installed .venv-frameworks/installed: .venv-%/installed: requirements/%.txt | install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --no-compile -r $< pillow posix_ipc psutil rich threadpoolctl wrapt xxhash
	touch $@

test-frameworks: install .venv-mxnet/installed .venv-frameworks/installed  ## test with MXNet, JAX, Keras and TensorFlow
	.venv-mxnet/bin/python -m pytest -q tests/frameworks
	KERAS_BACKEND=jax .venv-frameworks/bin/python -m pytest -q tests/frameworks
	KERAS_BACKEND=tensorflow .venv-frameworks/bin/python -m pytest -q tests/frameworks/test_keras.py

bench-timeseries: install  ## time Windows against slicing, and parallelize against GluonTS
	$(PYTHON) -m pip install -q --no-compile -r requirements/test-timeseries.txt
	$(PYTHON) -m bench.timeseries
