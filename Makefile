TARGET := $(or $(CARGO_TARGET_DIR),target)

# Only the lab's tests need root. Everything is built as whoever runs make.
ifneq ($(shell id -u),0)
AS_ROOT := --config 'target."cfg(unix)".runner = ["sudo", "--preserve-env", "env", "PATH=$(PATH)"]'
endif

.PHONY: demo test bench packages lab

demo: packages lab
	cargo lab demo

test: packages lab
	cargo test --workspace --exclude towline-lab --exclude towline-scenarios
	cargo build --package towline-lab --bins
	cargo test --package towline-lab --package towline-scenarios --no-fail-fast $(AS_ROOT) -- --test-threads=1

bench: packages lab
	cargo run --quiet --package towline-bench -- $(NAME)

packages:
	cargo build --release --package towline --package towline-agent
	packaging/build-deb $(TARGET)/release/towline "ca-certificates" "Towline's controller and CLI"
	packaging/build-deb $(TARGET)/release/towline-agent "systemd, kmod" "Towline's node agent"

# Says what it installs, and installs only what is missing.
lab:
	cargo lab setup
