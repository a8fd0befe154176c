# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# The patched kernel: the release kernel, with the modules that patches/ changes rebuilt.

# build_patched RELEASE NAME: both are folders of the cache.
build_patched() {
	local core=drivers/infiniband/core out=$cache/$2 source file objects
	source=$(readlink "$cache/$1/source")
	rm -rf "$out"
	mkdir -p "$out/tree" || return
	# The copy has no links into the source, which other kernels share.
	tar -c -C "$cache${source#/cache}" --hard-dereference $core include/rdma | tar -x -C "$out/tree" || return
	for file in "$top"/patches/*.patch; do
		"$top/scripts/enter" patch -p1 --force --fuzz=0 -d "/cache/$2/tree" -i "/src/patches/${file##*/}" || return
	done

	objects=$(sed -n "s|^+++ b/$core/\(.*\)\.c$|\1.o|p" "$top"/patches/*.patch | sort -u | xargs)
	cat >"$out/tree/$core/Kbuild" <<-END
		include \$(src)/Makefile
		obj-m := \$(foreach module,\$(obj-m),\$(if \$(filter $objects,\$(\$(module:.o=-y))),\$(module)))
	END
	# Builds any external module with the patched headers, which only NOSTDINC_FLAGS can put first.
	cat >"$out/Makefile" <<-END
		modules: ; \$(MAKE) -C /cache/$1 NOSTDINC_FLAGS='-nostdinc -I/cache/$2/tree/include' KCPPFLAGS=-DLAB_PATCHED \$@
	END
	"$top/scripts/enter" make -j"$(nproc)" -C "/cache/$2" M="/cache/$2/tree/$core" modules || return

	cp -a "$cache/$1/install" "$out" || return
	cp "$out/tree/$core"/*.ko "$out"/install/lib/modules/*/kernel/$core || return
	ln -s "/cache/$1" "$out/base" && ln -s "../$1"/{arch,vmlinux,.config} "$out" && ln -s "$source" "$out/source"
}

# prepare_patched: after the release kernel. Links build/patched/kernel to the result.
prepare_patched() {
	local release name
	release=$(readlink "$top/build/release/kernel")
	release=${release#/cache/}
	name=kernel-patched-$(cat - "$top"/patches/*.patch "${BASH_SOURCE[0]}" <<<"$release" | key)
	[ -e "$cache/$name/.built" ] || lock kernel-patched
	if [ ! -e "$cache/$name/.built" ]; then
		step patched "building the patched modules of the RDMA core" build_patched "$release" "$name"
		touch "$cache/$name/.built"
	fi
	use_kernel patched "$name"
	# The patches change no layout, so the drivers are those of the release kernel.
	mkdir -p "$top/build/release/modules"
	[ -L "$top/build/patched/modules" ] || ln -s ../release/modules "$top/build/patched/modules"
}
