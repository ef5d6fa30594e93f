# Each target does all of its own set-up. docs/developing.md describes them.
.PHONY: all bench check-all clean demo dev format fuzz gpu-kit lint local-wheel sanitized wheel
.PHONY: test test-floors test-gpu test-install test-no-unity test-sanitized test-slow test-soak
.PHONY: test-source-installs test-tsan test-vllm test-wheels vllm-env

VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
# OFF compiles the sources one by one, which makes a rebuild after a small edit quick.
UNITY ?= ON
FUZZ_CXX ?= clang++-19
# The wheel of 3.12 serves every later Python too.
WHEEL_PYTHONS ?= 3.10 3.11 3.12

# Lets ccache share its results between build folders.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# Tests and peers talk only to servers on loopback.
export AWS_EC2_METADATA_DISABLED := true
export NO_GCE_CHECK := true
export RAY_USAGE_STATS_ENABLED := 0
export VLLM_NO_USAGE_STATS := 1

# Under scripts/with-toolchain, CMake must forget what an earlier attempt found on the system.
CONFIGURE = cmake -G Ninja --log-level=WARNING -S . -DHEADRACE_UNITY=$(UNITY) \
	-DCMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) $(if $(HEADRACE_TOOLCHAIN),--fresh)
# Names the MinIO program, or nothing where it cannot be installed. The GCS emulator is in the venv.
WITH_MINIO = HEADRACE_TEST_MINIO=$$(scripts/install-minio) && export HEADRACE_TEST_MINIO && \
	export PATH="$(VENV)/bin:$$PATH" &&

all:
	@scripts/install-packages
	@$(CONFIGURE) -B build
	@cmake --build build -j $(JOBS) --target headrace

demo: all
	build/headrace run quick

$(VENV)/installed: requirements-dev.txt requirements-no-deps.txt
	@scripts/install-packages --dev
	scripts/make-venv $(VENV)
	@touch $@

dev: $(VENV)/installed
	@scripts/install-packages --dev
	@$(CONFIGURE) -B build -DHEADRACE_TESTS=ON -DHEADRACE_PYTHON=ON \
		-DPython_EXECUTABLE=$(VENV)/bin/python
	@cmake --build build -j $(JOBS)

test: dev
	$(WITH_MINIO) ctest --test-dir build --output-on-failure -j $(JOBS)
	$(WITH_MINIO) $(VENV)/bin/pytest -q -ra

test-gpu: dev
	$(VENV)/bin/pytest -q -ra -m gpu

wheel:
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/make-wheels $(WHEEL_PYTHONS)

test-wheels: $(VENV)/installed wheel
	scripts/check-wheels $(WHEEL_PYTHONS)
	scripts/check-wheels --beside $(VENV)/bin/python

gpu-kit: WHEEL_PYTHONS = 3.12
gpu-kit: wheel
	rm -rf gpu-kit
	scripts/gpu-kit/make dist/*.whl gpu-kit

# What `pip install .` builds, against the system's libraries. It has the flags and paths of `dev`,
# so ccache already holds most of it.
local-wheel: $(VENV)/installed
	rm -f build-wheel/*.whl
	CXX=$${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
		$(VENV)/bin/pip wheel --quiet --no-deps --no-build-isolation \
		--config-settings build-dir=build-wheel --wheel-dir build-wheel .

test-install: dev local-wheel
	scripts/check-install local-wheel cmake

# Finds the includes that a file owes to its neighbours in a unit.
test-no-unity: UNITY = OFF
test-no-unity: $(VENV)/installed
	@$(CONFIGURE) -B build-no-unity -DHEADRACE_TESTS=ON -DHEADRACE_PYTHON=ON \
		-DPython_EXECUTABLE=$(VENV)/bin/python -DCMAKE_BUILD_TYPE=None
	@ninja -C build-no-unity -j $(JOBS) \
		$$(ninja -C build-no-unity -t targets all | grep -o '^[^:]*\.cpp\.o')

sanitized:
	@scripts/install-packages --dev
	@$(CONFIGURE) -B build-asan -DHEADRACE_TESTS=ON -DHEADRACE_SANITIZE=address,undefined \
		-DCMAKE_BUILD_TYPE=None
	@cmake --build build-asan -j $(JOBS)

test-sanitized: $(VENV)/installed sanitized
	$(WITH_MINIO) ctest --test-dir build-asan --output-on-failure -j $(JOBS)

# Some tests start threads after a fork, which ThreadSanitizer refuses by default.
test-tsan: $(VENV)/installed
	@$(CONFIGURE) -B build-tsan -DHEADRACE_TESTS=ON -DHEADRACE_SANITIZE=thread \
		-DCMAKE_BUILD_TYPE=None
	@cmake --build build-tsan -j $(JOBS)
	$(WITH_MINIO) TSAN_OPTIONS=die_after_fork=0:suppressions=$(CURDIR)/tests/support/tsan-suppressions.txt \
		ctest --test-dir build-tsan --output-on-failure -j $(JOBS)

# FUZZ_TARGETS picks some of the targets, and FUZZ_SECONDS (300) is the time for each.
fuzz: $(VENV)/installed
	@scripts/install-packages --fuzz
	@$(CONFIGURE) -B build-fuzz -DHEADRACE_SANITIZE=address,undefined,fuzzer-no-link \
		-DCMAKE_CXX_COMPILER=$(FUZZ_CXX) -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1
	@cmake --build build-fuzz -j $(JOBS) --target fuzz
	$(VENV)/bin/python tests/fuzz/make_seeds.py build-fuzz/seeds
	scripts/fuzz $(FUZZ_TARGETS)

lint: dev
	scripts/lint

format: $(VENV)/installed
	scripts/lint --fix

$(VENV)/peers: $(VENV)/installed requirements-peers.txt
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python \
		-r requirements-dev.txt -r requirements-peers.txt
	@touch $@

build-vllm/installed: $(VENV)/installed requirements-vllm.txt
	$(VENV)/bin/uv venv --quiet --allow-existing --python $(VENV)/bin/python build-vllm
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python build-vllm/bin/python \
		-r requirements-vllm.txt
	@touch $@

# vLLM finds the plug-in by the wheel's entry point.
vllm-env: dev local-wheel build-vllm/installed
	$(VENV)/bin/uv pip install --quiet --reinstall --no-deps --python build-vllm/bin/python \
		build-wheel/*.whl

test-vllm: vllm-env
	$(WITH_MINIO) build-vllm/bin/pytest -q -ra -m vllm tests/python/test_vllm.py

# IMAGES may be class folders of real images.
IMAGES ?= images:3000
bench: dev $(VENV)/peers vllm-env
	$(VENV)/bin/headrace run figures-tensors
	scripts/with-minio $(VENV)/bin/headrace run figures-tensors --only weights-loopback \
		--store s3://bench/ --set loaders=headrace-torch,ceiling,download
	$(VENV)/bin/headrace run figures-images --set source=$(IMAGES)
	$(VENV)/bin/headrace run recipes --set source=$(IMAGES)
	$(VENV)/bin/headrace run gpu-path
	$(VENV)/bin/headrace run figures-train
	HEADRACE_PYTHON=build-vllm/bin/python $(VENV)/bin/headrace run vllm

test-slow: dev $(VENV)/peers
	$(WITH_MINIO) $(VENV)/bin/pytest -q -ra -m slow

test-soak: dev
	HEADRACE_SOAK_RUNS=1000 build/tests/store_test --gtest_filter='Faults.Soak*'

test-source-installs: $(VENV)/installed
	scripts/check-install git sdist

test-floors: dev
	$(WITH_MINIO) scripts/check-floors build-floors

# test-slow takes longest, so the other parts report first.
check-all: test-floors test-wheels test-soak test-tsan test-vllm test-source-installs \
	test-no-unity fuzz test-slow

clean:
	rm -rf build build-* dist gpu-kit python/headrace/*.so
