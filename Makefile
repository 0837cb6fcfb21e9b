# docs/testing.md explains these targets.

# Most tests wait on a cluster, so more of them run at once than there are cores.
RUST_TEST_THREADS ?= $(shell echo $$((4 + 2 * $$(nproc))))
export RUST_TEST_THREADS

TARGET = $(shell cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')

.PHONY: image manifests test-configs test-e2e test-editor test-install test-kind test-node test-pure
.PHONY: baseline bench build cert-manager-types demo fuzz lint semver soak test

build:
	cargo build --workspace --locked

demo: build
	@"$(TARGET)/debug/stackgate-demo" "$(TARGET)/debug/stackgate" examples/shop.yaml

# The tests start kubectl thousands of times, and it ends too soon to need its garbage collector.
test: export GOGC = off
test: baseline
	cargo test --workspace --locked --no-fail-fast

# The tests that start no cluster.
test-pure:
	cargo test --workspace --locked --no-fail-fast --lib --bins

# Needs promtool, actionlint and kustomize, or apt-get and micromamba to fetch them.
test-configs:
	scripts/check-configs

# Needs npm, which fetches yaml-language-server.
test-editor:
	cargo test --workspace --locked --test editor

# The upgrade test would build this itself, but then the compiler would slow down the tests beside it.
baseline:
	scripts/baseline binary

# Needs cargo-semver-checks, in the version that .ci/run installs.
semver:
	scripts/check-semver

# PARTS chooses among admission, helm, scale, large, pods, resources and rollout; see docs/performance.md.
bench:
	cargo bench --workspace --locked --bench stackgate -- $(PARTS)

# Needs cargo-fuzz. All of Stackgate is safe Rust, so it runs without a sanitizer, and so on stable.
FUZZ_TARGETS ?= review template files import resources
FUZZ_SECONDS ?= 300
fuzz:
	cp Cargo.lock fuzz/
	for name in $(FUZZ_TARGETS); do \
	  corpus="$(TARGET)/corpus/$$name" && scripts/seed-corpus $$name "$$corpus" && \
	  cargo fuzz run --sanitizer none --target-dir "$(TARGET)" $$name "$$corpus" -- \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=20 -rss_limit_mb=512 || exit; \
	done

# SEED repeats an earlier run.
soak: SEED := $(or $(SEED),$(shell date +%s))
soak:
	STACKGATE_TEST_SEED=$(SEED) STACKGATE_TEST_FAULTS=1000 cargo test --workspace --locked --test cluster faults::

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --test e2e --test editor --locked -- --deny warnings

# CRDS is a folder with cert-manager's CRDs; see docs/certificates.md.
cert-manager-types:
	certs/generate.py "$(CRDS)"

# docs/install.md explains these two.
PROFILE ?= release
IMAGE ?= localhost/stackgate:$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

image:
	cargo build --workspace --locked --profile $(PROFILE) --bin stackgate
	scripts/build-image "$(TARGET)/$(PROFILE:dev=debug)/stackgate" "$(IMAGE)" "$(TARGET)/stackgate-image.tar"

manifests: build
	scripts/generate-manifests "$(TARGET)/debug/stackgate" manifests

test-install: build
	scripts/check-cargo-install "$(TARGET)/debug/stackgate-demo"

test-e2e:
	cargo test --workspace --locked --test e2e -- $(TESTS)

test-kind test-node: test-%: build
	tests/e2e/run $* "$(TARGET)/debug" $(TESTS)
