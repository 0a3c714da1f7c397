# The lab needs root, so tests run under sudo. Everything is built as whoever runs make.
ifneq ($(shell id -u),0)
AS_ROOT := --config 'target."cfg(unix)".runner = ["sudo", "--preserve-env", "env", "PATH=$(PATH)"]'
endif

.PHONY: demo test soak bench packages lab

demo: packages lab
	cargo lab demo

# Always the whole workspace: any other choice of packages has other features, and builds the dependencies again.
test soak: packages
	cargo test --workspace --no-run
	"$(or $(CARGO_TARGET_DIR),target)/debug/lab" setup
	cargo test --workspace --no-fail-fast $(AS_ROOT) -- --test-threads=1 $(SELECT)

# The two slowest scenarios, which `test` lists as ignored.
soak: SELECT := --ignored

bench: packages lab
	cargo run --quiet --package towline-bench -- $(NAME)

# For arm64: make packages TARGET=aarch64-unknown-linux-gnu
packages:
	packaging/build $(TARGET)

# Says what it installs, and installs only what is missing.
lab:
	cargo lab setup
