# Short names for common jobs. Each installs what it lacks, on Debian 12.

JOBS ?= $(shell nproc)
PYTHON ?= .venv/bin/python

ifndef MODEL
MODEL := examples/digits/digits.tflite
INPUT ?= examples/digits/seven.png
LABELS ?= examples/digits/labels.txt
endif

.PHONY: build run test test-runtime-only test-aarch64 test-asan test-tsan fuzz debs wheel bench gpu-bundle lint format configure clean help
.NOTPARALLEL:

build: configure ## Build everything into build/
	cmake --build --preset release -j $(JOBS)

run: configure ## Run a model: make run [MODEL=file [INPUT=file] [LABELS=file]]
	cmake --build --preset release -j $(JOBS) --target heddle heddle-compile
	build/bin/heddle run "$(MODEL)" $(if $(INPUT),--input "$(INPUT)") \
	  $(if $(LABELS),--top 3 --labels "$(LABELS)")

test: build ## Run the C++, lit and Python tests
	ctest --preset release -j $(JOBS)
	.venv/bin/pytest --numprocesses $(JOBS)

test-runtime-only: build ## Build with GCC and no LLVM, and run a compiled module there
	cmake --preset runtime --log-level=WARNING
	cmake --build --preset runtime -j $(JOBS)
	scripts/check-runtime-only

test-aarch64: build ## Run models and the kernel tests on emulated Arm CPUs: make test-aarch64 [MODELS=files]
	@scripts/install-packages aarch64
	test build-aarch64/root -nt scripts/unpack-aarch64 || scripts/unpack-aarch64
	cmake --preset aarch64 --log-level=WARNING
	cmake --build --preset aarch64 -j $(JOBS) --target heddle
	.venv/bin/python tests/cross/aarch64.py $(or $(MODELS),$(MODEL))
	HEDDLE_TEST_AARCH64=1 .venv/bin/pytest -n $(JOBS) tests/cpu

test-asan test-tsan: test-%: ## Run the C++ and lit tests under a sanitizer
	@scripts/install-packages build
	cmake --preset $* --log-level=WARNING
	cmake --build --preset $* -j $(JOBS)
	ctest --preset $* -j $(JOBS)

fuzz: build ## Fuzz each reader under sanitizers: make fuzz [FUZZ_SECONDS=900]
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz -j $(JOBS) --target fuzz_readers fuzz_compiler
	FUZZ_BUILD_DIR=build-fuzz FUZZ_SECONDS=$(or $(FUZZ_SECONDS),900) \
	  .venv/bin/pytest --numprocesses $(JOBS) tests/fuzz

debs: build ## Write Debian packages to build/package/
	cpack --config build/CPackConfig.cmake

wheel: .venv/requirements.txt ## Write a wheel to build-wheel/, and try it: make wheel [PYTHON=python3.12]
	rm -rf build-wheel
	HEDDLE_ABI3=1 $(PYTHON) -m pip wheel --no-deps --wheel-dir build-wheel .
	.venv/bin/python scripts/manylinux.py build-wheel/*.whl
	WHEEL_PYTHON=$(PYTHON) PIP_SOURCE=$$(realpath build-wheel/*.whl) .venv/bin/pytest tests/install -k pip

bench: build ## Time Heddle beside other engines: make bench [MODELS=folders] [PAGE=file.md]
	.venv/bin/pip install --quiet --disable-pip-version-check --requirement bench/requirements.txt
	.venv/bin/python -m bench.compare $(or $(MODELS),examples) $(if $(PAGE),--page "$(PAGE)")

gpu-bundle: build ## Pack checks and benchmarks for a GPU host: make gpu-bundle [MODELS=folder]
	.venv/bin/python -m tests.bundle.pack examples $(MODELS) \
	  --tests tests/gpu/test_tile_*.py tests/gpu/test_specialization.py

lint: build ## Check formatting, clang-tidy, ruff and mypy: make lint [FILES=...]
	@scripts/install-packages lint
	scripts/lint $(FILES)

format: .venv/requirements.txt ## Format all C, C++ and Python
	@scripts/install-packages lint
	git ls-files -z '*.c' '*.cc' '*.h' | xargs -0 clang-format-22 -i
	.venv/bin/ruff format --quiet

clean: ## Delete the builds and .venv
	rm -rf build build-* .venv

help: ## List these targets
	@sed -nE 's/^([a-z -]+):.*## /\1\t/p' Makefile | expand -t 22

configure: .venv/requirements.txt
	@scripts/install-packages build
	@grep -qsx HEDDLE_PYTHON:BOOL=ON build/CMakeCache.txt && test -f build/build.ninja || \
	  cmake --preset release -DHEDDLE_PYTHON=ON -DPython_EXECUTABLE="$(CURDIR)/.venv/bin/python"

# The copy records what has been installed.
.venv/requirements.txt: requirements.txt
	@scripts/install-packages build
	/usr/bin/python3 -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	for site in .venv/lib/python3*/site-packages; do \
	  echo "$(CURDIR)/build/python" >$$site/heddle.pth; done
	cp $< $@
