PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
CYTHON := $(shell find src -name '*.pyx' -o -name '*.pxd')
KERNELS := setup.py $(wildcard src/spill/runtime/*.h) $(CYTHON)
BACKENDS := $(addprefix .venv/.extra-,s3 dask kafka fluss)
DEMO := tests/data/jobs/sql-join
WAYS ?= wheel sdist git
JSON ?= build/bench.json

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=
# What runs under the sanitizers: the rooms that are mostly kernels, and the tests of the other kernels.
# The twin's own tests reach no kernel.
KERNEL_TESTS := tests/records --ignore tests/records/test_twin.py \
	tests/rescale tests/sources/test_open_layouts.py tests/operations/test_corpus.py \
	$(addprefix tests/flink/test_,packs.py metadata.py damaged_checkpoints.py) \
	tests/operations/test_hot_keys.py \
	$(addprefix tests/replay/test_,reading.py read_arrow.py cutting.py) \
	$(addprefix tests/store/test_,index.py store_writing.py store_reading.py stored_format.py write_behind.py) \
	$(addprefix tests/runtime/test_,threads.py dropped.py)
# The comparisons with the twins and with Flink that reach vector code. They run again as on a CPU without it.
VECTOR_TESTS := tests/rescale tests/operations/test_corpus.py tests/store/test_index.py \
	$(addprefix tests/records/test_,column_checks.py batches.py flink_samples.py key_groups.py)
# The tests start hundreds of processes. None is to compile the package again, or to start NumPy's threads.
PYTEST := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest --quiet -p no:benchmark --numprocesses auto --maxprocesses 4 --dist worksteal
# They also make and sync 1 GB of small files. Those go to memory, if it has room and lets a script run.
IN_MEMORY = $(shell grep -qs ' /dev/shm .*noexec' /proc/mounts || \
	df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2000000 { print "TMPDIR=/dev/shm" }')
# Python is not built with the sanitizers, so they are preloaded, and it allocates where ASan can see it.
# The argument goes before ASan, whose own coverage hooks do nothing. ASan looks for C++'s `throw` only at the start,
# and DuckDB needs it later.
sanitized_with = PYTHONPATH=$(CURDIR)/build/sanitized/lib PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:verify_asan_link_order=0 \
	LD_PRELOAD="$(abspath build/sanitized/coverage.so $(1)) $(shell $(CC) -print-file-name=libasan.so) libstdc++.so.6"

.PHONY: build tools sanitized demo test test-long test-sanitized test-live test-package \
	fuzz bench bench-scale lint hooks docs clean

build: .venv/.built

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spill needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

# With a Cython outside the checkout, the first build has the same C as a wheel, which CI then finds in its cache.
.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1' 'setuptools>=77' 'Cython>=3.1'
	$(BIN)/pip install --quiet --editable .
	touch $@ .venv/.built

# An editable install does not notice a changed kernel.
.venv/.built: $(KERNELS) | .venv/.installed
	@test -z "$$(find $(KERNELS) -newer $@ 2>&1)" || $(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

.venv/.group-%: pyproject.toml | .venv/.installed
	$(BIN)/pip install --quiet --group $*
	touch $@

# Installs what an extra needs. Asking pip for the extra itself would compile the kernels again.
.venv/.extra-%: pyproject.toml | .venv/.installed
	$(BIN)/python -c 'import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*project["optional-dependencies"][sys.argv[1]], sep="\n")' $* > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@

# All that CI's checks install. After this they can run side by side, which two pips cannot.
tools: build $(addprefix .venv/.group-,lint test docs package) $(BACKENDS)

demo: build
	rm -rf build/demo
	$(BIN)/spill rescale $(DEMO)/job --plan $(DEMO)/rest-plan.json --plan $(DEMO)/compiled-plan.json \
		--operator 'Join[8]' --parallelism 5 --out build/demo
	$(BIN)/spill cat build/demo/subtask-4 --named | head -n 3

test: build .venv/.group-test
	HYPOTHESIS_PROFILE=$${HYPOTHESIS_PROFILE:-sample} $(IN_MEMORY) $(PYTEST) -m 'not long'

# What `make test` only samples. Then the kernels without vector code, and the rooms that handle files on a real disk.
test-long: build .venv/.group-test
	$(IN_MEMORY) $(PYTEST) -m 'long or hypothesis'
	SPILL_TEST_WITHOUT_VECTORS=1 $(IN_MEMORY) $(PYTEST) $(VECTOR_TESTS)
	$(PYTEST) -m 'not long and not hypothesis' tests/files tests/store

build/sanitized/coverage.so: tests/fuzz/coverage.c
	mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC -o $@ $<

# A second copy of the package, which leaves the kernels under src/ alone.
sanitized: build/sanitized/coverage.so | .venv/.installed
	SPILL_SANITIZE=1 CPPFLAGS=-fsanitize-coverage=trace-pc $(BIN)/python setup.py --quiet \
		build --build-base build/sanitized --build-lib build/sanitized/lib

# A sanitizer reports on descriptor 2 and ends the process, so pytest must not capture that.
test-sanitized: sanitized .venv/.group-test
	$(call sanitized_with) $(IN_MEMORY) $(PYTEST) --capture=sys $(KERNEL_TESTS)
	SPILL_TEST_WITHOUT_VECTORS=1 $(call sanitized_with) $(IN_MEMORY) $(PYTEST) --capture=sys $(VECTOR_TESTS)

build/sanitized/libfuzzer.so: .venv/.group-fuzz
	mkdir -p $(@D)
	$(CXX) -shared -pthread -o $@ -Wl,--whole-archive \
		"$$($(BIN)/python -c 'import atheris; print(atheris.path())')/libclang_rt.fuzzer_no_main.a" -Wl,--no-whole-archive

fuzz: sanitized build/sanitized/libfuzzer.so
	$(call sanitized_with,build/sanitized/libfuzzer.so) $(BIN)/python tests/fuzz/run.py --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Real Flink, and beside it real servers, one at a time. Needs a JDK 17, Maven, and micromamba or MinIO.
# A test's time includes its downloads, and its wait for those of another worker.
test-live: build .venv/.group-test $(BACKENDS)
	$(PYTEST) --dist loadgroup --timeout 600 --durations 10 tests/live

# Installs the package outside the checkout in each of WAYS, and runs the main job with it.
test-package: .venv/.group-package
	$(BIN)/python tests/install.py $(WAYS)

# With DISK, the command after this has its temporary files in a new directory there, which is then removed.
on_disk = $(if $(DISK),test -d "$(DISK)" || { echo "DISK must be a directory: there is none at $(DISK)" >&2; exit 2; }; \
	scratch=$$(mktemp -d "$$(realpath "$(DISK)")/spill-bench.XXXXXX") || exit; \
	trap 'rm -rf "$$scratch"' EXIT; trap 'exit 130' HUP INT TERM; TMPDIR="$$scratch")

# Without a JDK 17 and Maven it leaves out the rows that need them. CHART=docs/performance.svg also draws the run.
bench: build .venv/.group-bench
	mkdir -p "$$(dirname "$(JSON)")"
	@$(on_disk) $(BIN)/pytest --quiet --benchmark-quiet --benchmark-json "$(JSON)" bench $(if $(CHART),--chart $(CHART))

# How memory and time grow with the input.
bench-scale: build
	@$(on_disk) $(BIN)/python bench/checkpoints.py
	@$(on_disk) $(BIN)/python bench/growth
	@$(on_disk) $(BIN)/python bench/memory.py
	@$(on_disk) $(BIN)/python bench/metadata_size.py
	@$(on_disk) $(BIN)/python bench/recovery.py
	@$(on_disk) $(BIN)/python bench/workers.py

lint: build .venv/.group-lint .venv/.group-test $(BACKENDS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml --allowlist .ci/stubtest-allowed.txt \
		$(subst /,.,$(patsubst src/%.pyi,%,$(shell find src -name '*.pyi')))

# Makes git run the quick part of lint before each commit.
hooks: .venv/.group-lint
	$(BIN)/pre-commit install

# The API reference. It opens at build/docs/index.html.
docs: build .venv/.group-docs $(BACKENDS)
	rm -rf build/docs
	$(BIN)/python docs/reference.py build/docs

clean:
	rm -rf .venv build dist src/*.egg-info $(shell find src -name '*.so')
