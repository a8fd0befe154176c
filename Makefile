# SPDX-License-Identifier: GPL-2.0 OR MIT
# The entry points. Kbuild describes the modules; scripts/ does the work.

define help
make               build the tools, and the modules for the lab's kernel
make KDIR=DIR      build the modules against the kernel tree DIR, into build/external;
                   DRIVERS=efa or mana builds only that one
make KDIR=DIR modules_install
make intree KDIR=DIR
                   add the drivers to the Linux 7.3 source tree DIR
make demo          boot a guest, load the Rust drivers and show traffic
make test          lint, host tests, KUnit and guest tests, a slice on the debug kernel
make test T=NAME   the test NAME, or else the tests whose names contain NAME
make test JUNIT=F  also write the results to the file F as JUnit XML
make test-long     the tests that take too long for make test
make kunit         print the KUnit results as KTAP; T=NAME runs only such suites
make test-debug    all guest tests on the debug kernel; takes T=NAME too
make test-arm64    cross-build the modules, and try them in an arm64 guest
make test-intree   build the drivers inside a kernel tree, and run kunit.py and guests
make stress        all fault tests, on both kernels
make bench         Rust against C, side by side; T=NAME runs only such rows
make dist          pack the modules, the emulator and the guest kernel, into build/dist
make lint          only the lint checks
make rustdoc       document the library crates and compile their examples; takes KDIR=DIR too
make rust-analyzer write rust-project.json; takes KDIR=DIR too
make clean         remove build/; the cache outside the checkout stays
endef

.PHONY: all modules_install intree rustdoc rust-analyzer demo dist clean help
.PHONY: test test-long test-debug test-arm64 test-intree kunit stress bench lint
.NOTPARALLEL:

# The recipes take these from the environment, which keeps their spaces and quotes.
export KDIR DRIVERS JUNIT T help

ifdef KDIR
all:
	+@scripts/external "$$KDIR" modules

modules_install rustdoc rust-analyzer:
	+@scripts/external "$$KDIR" $@
else
all:
	@scripts/setup release
	@scripts/build tools release

modules_install:
	@echo "make: modules_install needs a kernel; add KDIR=DIR" >&2; exit 1

rustdoc rust-analyzer:
	@scripts/setup release
	@scripts/enter scripts/external /src/build/release/kernel $@
endif

intree:
	@scripts/intree "$$KDIR"

demo:
	@scripts/lab run --device efa --device efa --device mana --device mana \
		--driver rust --timeout 300 -- rdma-demo </dev/null

test:
	@scripts/test $${T:+"$$T"}

test-long:
	@scripts/test --long

kunit:
	@scripts/lab run --device efa --device mana --timeout 300 -- \
		/src/tools/tests/kunit.sh "$$T" </dev/null

test-debug:
	@scripts/test --debug $${T:+"$$T"}

test-arm64:
	@scripts/test arm64::

test-intree:
	@scripts/setup release
	@scripts/build tools
	@scripts/enter tools/tests/intree/run "$$T"

stress:
	@scripts/test stress:: faults::

bench:
	@scripts/setup release
	@scripts/build tools release
	@scripts/enter /src/build/cargo/release/rdma-compare -- "$$T"

dist:
	@scripts/setup release
	@scripts/build tools dist
	@ls build/dist/*.tar.gz

lint:
	@scripts/test lint::

clean:
	rm -rf build

help:
	@echo "$$help"
