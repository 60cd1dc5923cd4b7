# Each target makes the virtual environment that it needs. PYTHON=python3.12 picks the interpreter.
PYTHON ?= python3
PYTEST_ARGS ?= -n auto --dist worksteal
PYTHONS ?= python3.11 python3.12 python3.13 python3.14
COMPILERS ?= gcc clang
FUZZ_ARGS ?=
SCALE_ARGS ?=
DEMO_ARGS ?=
BENCH_ARGS ?=
GPU_ARGS ?=
PYMC_ARGS ?=
OPENCL_DEVICE ?= opencl

.PHONY: demo test test-all test-long test-pymc bench-pymc fuzz scale lint bench gpu-check gpu-compile gpu-headers opencl-check install-check

demo: .venv-examples/ready
	.venv-examples/bin/python examples/mlp.py $(DEMO_ARGS)

# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile graphc's source again.
test: .venv-test/ready
	.venv-test/bin/python -m compileall -q graphc codegen runtime benchmarks
	.venv-test/bin/python -m pytest $(PYTEST_ARGS)

test-all:
	PYTHONS="$(PYTHONS)" COMPILERS="$(COMPILERS)" bash .ci/test-all $(PYTEST_ARGS)

# Arrays past 2^31 elements, memory over thousands of functions, and a whole gpu-check on the stand-in driver.
# One at a time, since they are large.
test-long: .venv-test/ready
	.venv-test/bin/python -m pytest -m long

# These two need Python 3.12 or later.
test-pymc: .venv-pymc/ready
	.venv-pymc/bin/python -m pytest tests/pytensor_mode $(PYMC_ARGS)

bench-pymc: .venv-pymc/ready
	.venv-pymc/bin/python benchmarks/pymc_run.py $(PYMC_ARGS)

fuzz: .venv-test/ready
	cd tests && ../.venv-test/bin/python -m fuzzing $(FUZZ_ARGS)

scale: .venv-test/ready
	.venv-test/bin/python benchmarks/scale.py $(SCALE_ARGS)

# mypy and import-linter see the three source folders laid out as they are installed.
lint: .venv-lint/ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	rm -rf build/typed
	mkdir -p build/typed
	cp -R graphc build/typed/
	cp -R codegen runtime build/typed/graphc/
	cd build/typed && ../../.venv-lint/bin/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p graphc
	cd build/typed && ../../.venv-lint/bin/lint-imports ../../pyproject.toml --no-cache

bench: .venv-bench/ready
	.venv-bench/bin/python benchmarks/run.py $(BENCH_ARGS)

# These three install nothing, so that they work with no network: they say what $(PYTHON) lacks.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py $(GPU_ARGS)

gpu-headers:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_headers.py

gpu-compile:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_compile.py $(GPU_ARGS)
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_compile.py --precision bfloat16 resnet18 gpt2

# What `make test` only samples: every back-end test on an OpenCL device, and Oclgrind's slow cases.
opencl-check: .venv-test/ready
	GRAPHC_TEST_BACKENDS=$(OPENCL_DEVICE) GRAPHC_TEST_OCLGRIND=all PYTEST_ADDOPTS='-m "not long"' \
		.venv-test/bin/python -m pytest $(PYTEST_ARGS) -k "opencl or oclgrind"

install-check:
	PYTHON="$(PYTHON)" bash .ci/install-check

# .venv-NAME, or .venv-NAME-ANYTHING, holds this checkout with the extra NAME of setup.cfg.
EXTRA = $(firstword $(subst -, ,$*))
INSTALL = .venv-$*/bin/python -m pip install --quiet --disable-pip-version-check

# What an extra cannot list. OpenVINO's dependencies include a telemetry package, which it runs without.
define AFTER_test
$(INSTALL) --no-deps openvino
bash tests/standin/install-pycuda .venv-$*/bin/python || echo "PyCUDA did not build, so its tests cannot run."
endef

.venv-%/ready: setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "graphc needs Python 3.11 or later. Fix: name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv-$*
	$(INSTALL) --editable ".[$(EXTRA)]"
	$(AFTER_$(EXTRA))
	touch $@
