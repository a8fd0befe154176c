#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: scripts/lib/unpack_kernel.sh FOLDER IMAGE MODULES [MORE_MODULES]
#        scripts/lib/unpack_kernel.sh FOLDER PACKAGE.deb...
#
# Lays a ready-made kernel out in FOLDER like a built tree, and adds an initramfs that mounts the
# lab's root. Runs inside the root.
set -euo pipefail
shopt -s nullglob inherit_errexit

out=$1
shift
rm -rf "$out"
mkdir -p "$out"/{arch/x86/boot,install/lib/modules,modules,packages,initramfs/{dev,modules,root}}
cd "$out"

refuse() {
	echo "$1" >&2
	exit 1
}

unpack() {
	local package images trees
	for package; do dpkg-deb -x "$package" packages; done
	images=(packages/boot/vmlinuz-* packages/{usr/,}lib/modules/*/vmlinuz*)
	trees=(packages/{usr/,}lib/modules/*/modules.order)
	[ ${#images[@]} -gt 0 ] || refuse "the packages have no kernel image; put its package beside them"
	[ ${#trees[@]} -gt 0 ] || refuse "the packages have no modules; put the kernel's other packages beside them"
	cp -L "${images[0]}" arch/x86/boot/bzImage
	mv "${trees[0]%/*}" install/lib/modules
}

# Sets the Rust drivers apart, as the lab's `updates`. Other out-of-tree modules, such as Amazon's
# efa, go to `extra`, which depmod also prefers to `kernel`.
sort_updates() {
	local file
	[ -d "$tree/updates" ] || return 0
	mkdir -p "$tree/extra"
	mv "$tree/updates" "$tree/extra/out-of-tree"
	while read -r file; do
		[[ $(modinfo -F version "$file") = *-rust ]] || continue
		decompress "$file" >"modules/$(basename "${file%.ko*}").ko"
		basename "${file%.ko*}.o" >>modules/modules.order
		rm "$file"
	done < <(find "$tree/extra" -name 'efa.ko*' -o -name 'mana.ko*' -o -name 'mana_ib.ko*')
}

decompress() {
	zstd --decompress --stdout --force "$1"
}

# module_file NAME: prints its file, or nothing.
module_file() {
	find "$tree" -regextype egrep -regex ".*/${1//[-_]/[-_]}\.ko(\.[a-z]+)?" -print -quit
}

is_built_in() {
	grep -Eq "/${1//[-_]/[-_]}\.ko$" "$tree/modules.builtin"
}

has() {
	is_built_in "$1" || [ -n "$(module_file "$1")" ]
}

# add NAME...: puts the modules in the initramfs, each after those that it needs.
add() {
	local name file
	for name; do
		if is_built_in "$name" || [ -e "initramfs/modules/$name.ko" ]; then continue; fi
		file=$(module_file "$name")
		[ -n "$file" ] || refuse "the kernel has no $name, which the lab needs"
		# shellcheck disable=SC2046 # One word per module.
		add $(modinfo -F depends "$file" | tr , ' ')
		decompress "$file" >"initramfs/modules/$name.ko"
		echo "/busybox insmod /modules/$name.ko" >>initramfs/init
	done
}

make_initramfs() {
	printf '#!/busybox sh\nset -e\n' >initramfs/init
	add virtio_pci virtio_console
	if has ipv6; then add ipv6; fi
	if has 9p && has 9pnet_virtio; then
		add 9p 9pnet_virtio
		echo "/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 \
			/dev/root /root" >>initramfs/init
	else
		has virtiofs || refuse "the kernel has neither 9p nor virtiofs, and the lab needs one for its root"
		add virtiofs
		echo "/busybox mount -t virtiofs -o ro /dev/root /root" >>initramfs/init
		touch virtiofs
	fi
	cat >>initramfs/init <<-'END'
		/busybox mount -t devtmpfs devtmpfs /root/dev
		exec /busybox switch_root /root /opt/lab/bin/lab-agent
	END
	chmod +x initramfs/init
	cp /usr/bin/busybox initramfs
	(cd initramfs && find . | cpio --quiet --create --format=newc --owner=0:0) >initrd
}

if [[ $1 = *.deb ]]; then
	unpack "$@"
else
	cp "$1" arch/x86/boot/bzImage
	cp -R "$2" install/lib/modules
	[ $# -eq 2 ] || cp -R "$3" "install/lib/modules/${2##*/}/kernel/displaced"
fi
tree=$(echo install/lib/modules/*)
rm -f "$tree"/{build,source,vmlinuz*}
sort_updates
make_initramfs
rm -r initramfs packages
