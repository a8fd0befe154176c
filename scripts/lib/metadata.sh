#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: scripts/lib/metadata.sh check|build HEADERS FOLDER
#
# Debian's headers packages lack the metadata of the kernel's Rust crates. This compiles those
# crates again from linux-source-7.3, in a copy of HEADERS at FOLDER/obj that is made of links.
# `check` only prints why that cannot be done, if so.
set -euo pipefail

headers=$(realpath "$2") out=$(realpath -m "$3")
package=linux-source-7.3
stamp=$(cat "$headers"/{.config,Module.symvers,include/generated/utsversion.h} 2>/dev/null | sha256sum) || true
[ "$(cat "$out/stamp" 2>/dev/null)" != "$stamp" ] || exit 0

refuse() {
	echo "make: $1; $2" >&2
	exit 1
}

# Prints the version of a package whose files are there.
installed() {
	dpkg-query -W -f '${db:Status-Status} ${Version}\n' "$1" 2>/dev/null |
		awk '$1 !~ /^(not-installed|config-files)$/ { print $2 }' || true
}

# Equal symbol names do not prove equal layouts, so the source must be exactly the kernel's.
check() {
	local wanted found
	wanted=$(installed "${headers##*/}")
	[ -n "$wanted" ] || refuse "$headers has no Rust metadata, and is not Debian's headers package" \
		"set KDIR to the full build tree"
	found=$(installed "$package")
	[ "$found" = "$wanted" ] || refuse "the kernel is version $wanted, and $package is ${found:-missing}" \
		"run 'apt install $package=$wanted'"
	[ -d "${RUST_LIB_SRC:-$("${RUSTC:-rustc}" --print sysroot)/lib/rustlib/src/rust/library}" ] ||
		refuse "the source of Rust's core library is missing" "run 'apt install rust-src'"
}

copy_headers() {
	local common
	common=$(sed -n 's:^include \(.*\)/Makefile$:\1:p' "$headers/Makefile")
	mkdir -p "$out"
	rm -rf "${out:?}"/{stamp,src,obj}
	cp -RLs "$common" "$out/src"
	cp -RLs "$headers" "$out/obj"
	# The bindings include a few private headers.
	xz --decompress --stdout --threads=0 "/usr/src/$package.tar.xz" |
		tar -x -C "$out/src" --strip-components=1 --wildcards --no-wildcards-match-slash \
			'*/rust' '*/scripts/generate_rust_target.rs' '*/drivers/base/*.h' '*/drivers/android/binder/*.h'
	rm "$out"/{src,obj}/Makefile
	printf 'KBUILD_OUTPUT=%s\ninclude %s/Makefile\n' "$out/obj" "$out/src" >"$out/obj/Makefile"
	# The kernel's own targets for these crates would run Kconfig, which the headers lack.
	cat "$common/Makefile" - >"$out/src/Makefile" <<-'END'
		ifneq ($(need-sub-make),1)
		rust-metadata: ; $(Q)$(MAKE) $(build)=rust need-builtin=1 rust/kernel.o
		endif
	END
}

compile() {
	if grep -qx CONFIG_X86_64=y "$headers/.config"; then
		"${RUSTC:-rustc}" --edition=2021 -o "$out/generate_rust_target" "$out/src/scripts/generate_rust_target.rs"
		"$out/generate_rust_target" <"$headers/include/config/auto.conf" >"$out/obj/scripts/target.json"
	fi
	# The objects serve only for the comparison below.
	"${MAKE:-make}" -C "$out/obj" M="$out/src" MO="$out/obj" KRUSTFLAGS=-Cdebuginfo=0 rust-metadata
}

# A module calls into the kernel by these names, which depend on the compiler and on the source.
compare_symbols() {
	nm --defined-only "$out"/obj/rust/{core,bindings,kernel}.o | awk '$2 ~ /^[TRDB]$/ && $3 ~ /^_R/ { print $3 }' |
		sort -u | cmp -s - <(awk '$2 ~ /^_R/ && $3 == "vmlinux" { print $2 }' "$headers/Module.symvers" | sort -u) ||
		refuse "the Rust crates of $package do not come out as in the kernel" \
			"install the rust-src and bindgen of the kernel's Debian release"
}

check
[ "$1" = build ] || exit 0
copy_headers
compile
compare_symbols
echo "$stamp" >"$out/stamp"
