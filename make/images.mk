.PHONY: test-pillow-versions test-opencv-versions fuzz-png test-png-neon test-without-isal

PILLOW_VERSIONS := pillow==10.0.0 pillow

# Each version goes into a folder of its own, which the tests find before the environment's Pillow.
test-pillow-versions: install-test  ## run the image tests on the oldest and the newest Pillow
	set -e; for version in $(PILLOW_VERSIONS); do \
		folder=$(abspath build/pillow)/$$version; rm -rf $$folder; \
		$(PYTHON) -m pip install -q --no-compile --no-deps --target $$folder $$version; \
		PYTHONPATH=$$folder $(PYTHON) -c "import PIL; print('Pillow', PIL.__version__)"; \
		PYTHONPATH=$$folder $(PYTHON) -m pytest -q tests/vision; \
	done

OPENCV_VERSIONS := opencv-python-headless==4.10.0.84

test-opencv-versions: install-test  ## run the tests of cv2's readers on older OpenCV
	set -e; for version in $(OPENCV_VERSIONS); do \
		folder=$(abspath build/opencv)/$$version; rm -rf $$folder; \
		$(PYTHON) -m pip install -q --no-compile --no-deps --target $$folder $$version; \
		PYTHONPATH=$$folder $(PYTHON) -c "import cv2; print('OpenCV', cv2.__version__)"; \
		PYTHONPATH=$$folder $(PYTHON) -m pytest -q tests/decoders -k opencv; \
	done

PNG_BUILD := build/png
PNG_CFLAGS := -std=c11 -O2 -Wall -Wextra -Werror -Icsrc/png
PNG_ROWS_CHECK := $(PNG_CFLAGS) tests/decoders/rows_check.c csrc/png/unfilter.c csrc/png/channels.c
FUZZ_SECONDS ?= 60
FUZZ_SEED ?= 1

# Needs Debian's libisal-dev and zlib1g-dev.
fuzz-png:  ## decode damaged PNGs under AddressSanitizer and UBSan, for FUZZ_SECONDS of CPU time
	mkdir -p $(PNG_BUILD)
	$(CC) $(PNG_CFLAGS) -O1 $(IMAGE_SANITIZERS) -DHAVE_ISAL tests/decoders/png_fuzz.c \
		$(filter-out %/module.c,$(wildcard csrc/png/*.c)) -lisal -lz -o $(PNG_BUILD)/fuzz
	$(PNG_BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZ_SEED)

# Needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-png-neon:  ## check that NEON and portable code unfilter PNGs to this machine's bytes
	mkdir -p $(PNG_BUILD)
	$(CC) $(PNG_ROWS_CHECK) -o $(PNG_BUILD)/rows-host
	$(CC) $(PNG_ROWS_CHECK) -O0 -DPORTABLE_VECTORS -o $(PNG_BUILD)/rows-portable
	aarch64-linux-gnu-gcc $(PNG_ROWS_CHECK) -static -o $(PNG_BUILD)/rows-arm
	host=$$($(PNG_BUILD)/rows-host) && test "$$($(PNG_BUILD)/rows-portable)" = "$$host" && \
		test "$$(qemu-aarch64 $(PNG_BUILD)/rows-arm)" = "$$host"

test-without-isal: install-test  ## run the decoders' tests on a build where libraries decode PNGs
	$(call image-variant,$(PNG_BUILD)/without,SHMLOADER_NO_ISAL=1)
	cp -r tests/decoders $(PNG_BUILD)/without/tests/
	cd $(PNG_BUILD)/without && \
		$(abspath $(PYTHON)) -c "from shmloader.vision import backend; assert backend().png == 'pillow'" && \
		$(abspath $(PYTHON)) -m pytest -q tests/decoders
