.PHONY: test-kernels-exhaustive test-neon test-aarch64 test-images-sanitized test-without-libjpeg

KERNELS_BUILD := build/kernels
IMAGE_KERNELS := $(filter-out %/module.c %/arguments.c %/jpeg.c %/jpeg_version.c %/scan.c,$(wildcard csrc/image/*.c))
IMAGE_CFLAGS := -std=c11 -O3 -Wall -Wextra -Werror -ffp-contract=off -Icsrc/image
IMAGE_SANITIZERS := -g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
KERNELS_CHECK := tests/vision/kernels_check.c $(IMAGE_KERNELS) -lm

test-kernels-exhaustive: install-test  ## every colour through the colour kernels, and far more chains
	KERNELS_EFFORT=20 $(PYTHON) -m pytest -q tests/vision/exhaustive_kernels.py \
		$(addprefix tests/vision/,test_kernels.py test_kernels_torch.py test_jpeg.py) \
		tests/tensors/exhaustive.py tests/tensors/test_kernels.py

# Needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-neon:  ## check that the NEON image kernels give this machine's bytes
	mkdir -p $(KERNELS_BUILD)
	$(CC) $(IMAGE_CFLAGS) -DPILLOW_FUSES=1 $(KERNELS_CHECK) -o $(KERNELS_BUILD)/check-host
	aarch64-linux-gnu-gcc $(IMAGE_CFLAGS) -static $(KERNELS_CHECK) -o $(KERNELS_BUILD)/check-arm
	host=$$($(KERNELS_BUILD)/check-host) && arm=$$(qemu-aarch64 $(KERNELS_BUILD)/check-arm) && \
		echo "$$host, $$arm" && test "$$arm" = "neon $${host##* }"

# Needs the same packages, and micromamba for a Python built for Arm.
ARM_ENV ?= .venv-aarch64
ARM_PYTHON = qemu-aarch64 -L /usr/aarch64-linux-gnu $(abspath $(ARM_ENV))/bin/python3.11
ARM_BUILD := CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SHMLOADER_NO_LIBJPEG=1

$(ARM_ENV)/installed: | install-test
	test -e $(@D)/bin/python3.11 || \
		micromamba create -q -y -p $(abspath $(@D)) --platform linux-aarch64 -c conda-forge python=3.11 --no-pyc
	$(PYTHON) -m pip install -q --no-compile --upgrade --target $(@D)/lib/python3.11/site-packages \
		--python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
		--only-binary :all: pillow numpy posix_ipc psutil threadpoolctl wrapt pytest pytest-timeout hypothesis
	touch $@

test-aarch64: $(ARM_ENV)/installed  ## test the image kernels against Pillow's wheel for Arm, under qemu
	$(call image-variant,$(KERNELS_BUILD)/aarch64,$(ARM_BUILD),$(ARM_PYTHON))
	cd $(KERNELS_BUILD)/aarch64 && PYTHONPATH=. $(ARM_PYTHON) -m pytest -q -k "round or each_step or limits" \
		$(addprefix tests/vision/,test_kernels_rounding.py test_kernels.py)

# Builds a copy of the package in the folder $(1), with the settings $(2), beside the image tests.
# $(3) is another Python to build with.
define image-variant
	rm -rf $(1) && mkdir -p $(1)/tests
	$(2) $(or $(3),$(PYTHON)) setup.py -q build --build-base $(1)/build --build-lib $(1)
	cp -r tests/__init__.py tests/support.py tests/vision $(1)/tests/ && cp pyproject.toml $(1)/
	ln -sfn $(abspath ../shared) $(dir $(1))shared
endef

# Python itself leaks at exit, so only the C program is checked for leaks.
test-images-sanitized: install  ## run the image tests under AddressSanitizer and UBSan
	$(call image-variant,$(KERNELS_BUILD)/sanitized,CFLAGS="$(IMAGE_SANITIZERS)")
	$(CC) $(IMAGE_CFLAGS) $(IMAGE_SANITIZERS) $(KERNELS_CHECK) -o $(KERNELS_BUILD)/check-sanitized
	$(KERNELS_BUILD)/check-sanitized
	ldd $(KERNELS_BUILD)/sanitized/shmloader/_image/_native*.so | grep -q libjpeg
	cd $(KERNELS_BUILD)/sanitized && ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
		LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) $(abspath $(PYTHON)) -m pytest -q --capture=sys \
		$(addprefix tests/vision/,test_kernels.py test_jpeg.py test_files.py test_decode.py)

test-without-libjpeg: install  ## run the image tests on a build where Pillow decodes
	$(call image-variant,$(KERNELS_BUILD)/pillow,SHMLOADER_NO_LIBJPEG=1)
	cd $(KERNELS_BUILD)/pillow && \
		$(abspath $(PYTHON)) -c "from shmloader.vision import backend; assert backend().jpeg == 'pillow'" && \
		$(abspath $(PYTHON)) -m pytest -q tests/vision
