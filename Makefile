# SPDX-License-Identifier: GPL-2.0 OR MIT
# The entry points. Kbuild describes the modules; scripts/ does the work.

define help
make               build the tools, and the modules for the lab's kernel
make KDIR=DIR      build the modules against the kernel tree DIR, into build/external
make demo          boot a guest, load the Rust drivers and show traffic
make test          lint, host tests, KUnit and guest tests, a slice on the debug kernel
make test T=NAME   the test NAME, or else the tests whose names contain NAME
make test-long     the tests that take too long for make test
make test-debug    all guest tests on the debug kernel; takes T=NAME too
make stress        all fault tests, on both kernels
make bench         Rust against C, side by side; T=NAME runs only such rows
make lint          only the lint checks
make clean         remove build/; the cache outside the checkout stays
endef

.PHONY: all demo test test-long test-debug stress bench lint clean help
.NOTPARALLEL:

# The recipes take these from the environment, which keeps their spaces and quotes.
export KDIR T help

ifdef KDIR
all:
	@test -e "$$KDIR/include/config/auto.conf" || { \
		echo "make: $$KDIR is not a built kernel tree; set KDIR to one" >&2; exit 1; }
	@grep -qx CONFIG_RUST=y "$$KDIR/include/config/auto.conf" || { \
		echo "make: the kernel in $$KDIR has no Rust support; build it with CONFIG_RUST=y" >&2; exit 1; }
	@$(MAKE) -C "$$KDIR" M="$(CURDIR)" MO="$(CURDIR)/build/external" modules
else
all:
	@scripts/setup release
	@scripts/build tools release
endif

demo:
	@scripts/lab run --device efa --device efa --device mana --device mana \
		--driver rust --timeout 300 -- rdma-demo </dev/null

test:
	@scripts/test $${T:+"$$T"}

test-long:
	@scripts/test --long

test-debug:
	@scripts/test --debug $${T:+"$$T"}

stress:
	@scripts/test stress:: faults::

bench:
	@scripts/setup release
	@scripts/build tools release
	@scripts/enter /src/build/cargo/release/rdma-compare -- "$$T"

lint:
	@scripts/test lint::

clean:
	rm -rf build

help:
	@echo "$$help"
