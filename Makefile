# Each target does all of its own set-up. docs/architecture.md describes them.
.PHONY: all bench check-all clean demo dev format fuzz gpu-kit lint sanitized wheel
.PHONY: test test-gpu test-install test-sanitized test-tsan test-vllm vllm-env

VENV := $(CURDIR)/.venv
JOBS ?= $(shell nproc)
# OFF compiles the sources one by one, which makes a rebuild after a small edit quick.
UNITY ?= ON
FUZZ_CXX ?= clang++-19

# Lets ccache share its results between build folders.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1
# Tests and peers talk only to servers on loopback.
export AWS_EC2_METADATA_DISABLED := true
export NO_GCE_CHECK := true
export RAY_USAGE_STATS_ENABLED := 0
export VLLM_NO_USAGE_STATS := 1

CONFIGURE = cmake -G Ninja --log-level=WARNING -S . -DHEADRACE_UNITY=$(UNITY) \
	-DCMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache)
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

# Compiles with the same flags and paths as `dev`, so ccache already holds most of it.
wheel: $(VENV)/installed
	rm -rf dist build-wheel/*.whl
	CXX=$${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
		$(VENV)/bin/pip wheel --quiet --no-deps --no-build-isolation \
		--config-settings build-dir=build-wheel --wheel-dir build-wheel .
	PATH=$(VENV)/bin:$$PATH auditwheel repair --wheel-dir dist build-wheel/*.whl 2>&1 | tail -n 1

gpu-kit: wheel
	rm -rf gpu-kit
	scripts/gpu-kit/make dist/*.whl gpu-kit

test-install: dev wheel
	scripts/check-install wheel cmake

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
vllm-env: dev wheel build-vllm/installed
	$(VENV)/bin/uv pip install --quiet --reinstall --no-deps --python build-vllm/bin/python dist/*.whl

test-vllm: vllm-env
	$(WITH_MINIO) build-vllm/bin/pytest -q -ra -m vllm tests/python/test_vllm.py

# IMAGES may be class folders of real images.
IMAGES ?= images:6000
bench: dev $(VENV)/peers
	$(VENV)/bin/headrace run figures-tensors
	scripts/with-minio $(VENV)/bin/headrace run figures-tensors --only 'weights/*' --store s3://bench/ \
		--set repeats=5
	$(VENV)/bin/headrace run figures-images --set source=$(IMAGES)

check-all: dev $(VENV)/peers test-tsan test-vllm fuzz
	$(WITH_MINIO) $(VENV)/bin/pytest -q -ra -m slow
	HEADRACE_SOAK_RUNS=1000 build/tests/store_test --gtest_filter='Faults.Soak*'
	scripts/check-install git sdist
	$(WITH_MINIO) scripts/check-floors build-floors

clean:
	rm -rf build build-* gpu-kit python/headrace/*.so
