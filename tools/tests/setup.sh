# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash enable=check-set-e-suppressed
# Tests of set-up and the cache. Each runs inside the root, in a folder of its own.

# shellcheck source=tools/tests/common.sh
. /src/tools/tests/common.sh

# This folder, as the host knows it.
here=$LAB_HOST_TOP${PWD#/src}

on_host() {
	chroot /host env PATH=/usr/sbin:/usr/bin:/sbin:/bin LAB_CACHE="$LAB_HOST_CACHE" "$@"
}

# clone FOLDER: copies the checkout as git would, with new times and no builds.
clone() {
	mkdir "$1"
	tar -c -C /src --exclude=./build --exclude=./.git --exclude=target . | tar -xm -C "$1"
}

# A server on loopback plays a Debian mirror that has no suite, and kernel.org.
source_from_kernel_org() {
	local name port
	mkdir -p site/v7.x
	for name in linux-7.{3,3.9,3.10,30.1,4}.tar.xz linux-7.3.11.tar.gz; do echo "$name" >"site/v7.x/$name"; done
	(cd site/v7.x && sha256sum linux-*) >site/v7.x/sha256sums.asc || die "cannot make the sums"
	timeout 120 python3 -u -m http.server --bind 127.0.0.1 --directory site 0 >server.log 2>&1 &
	# shellcheck disable=SC2064 # The id is meant to be expanded now.
	trap "kill $!" EXIT
	eventually grep -q ' port ' server.log
	port=$(sed -En 's/.* port ([0-9]+) .*/\1/p' server.log)
	export LAB_MIRROR=http://127.0.0.1:$port/debian LAB_KERNEL_ORG=http://127.0.0.1:$port no_proxy=127.0.0.1

	/src/scripts/lib/fetch.sh source "$PWD/out"
	file_is out/linux.tar.xz linux-7.3.10.tar.xz
	echo changed >>site/v7.x/linux-7.3.10.tar.xz
	fails_with "Hash Sum mismatch" /src/scripts/lib/fetch.sh source "$PWD/out"
	[ ! -e out/linux.tar.xz ]
	sed -i '/linux-7\.3\./d' site/v7.x/sha256sums.asc
	fails_with "has no Linux 7.3; set LAB_LINUX" /src/scripts/lib/fetch.sh source "$PWD/out"

	# make demo takes this for its cue to build a kernel.
	/src/scripts/lib/fetch.sh stock "$PWD/out"
	[[ -e out/found && ! -s out/found ]]
	# A mirror that is down has not dropped the kernel.
	kill $!
	trap - EXIT
	wait $! || true
	fails /src/scripts/lib/fetch.sh stock "$PWD/out"
	[ ! -e out/found ]
}

second_clone_builds_nothing() {
	clone second
	on_host "$here/second/scripts/lab" run --device efa --timeout 300 -- rdma-check traffic 2>stderr
	fails grep . stderr
	[ -e second/build/cargo/release/librdma_mutate.so ]
	[[ ! -e second/build/cargo/release/deps && ! -e second/build/release/modules/drivers ]]
	# A changed source must not get the first clone's build, and cargo must see that it is new.
	echo 'syntax error' >>second/tools/Cargo.toml
	touch -d @0 second/tools/Cargo.toml
	fails_with "building the tools failed" on_host "$here/second/scripts/build" tools
	[ second/tools/Cargo.toml -nt second/Makefile ]
	rm -r second
}

clean_cache_keeps_what_is_used() {
	local name a=aaaaaaaaaaaa b=bbbbbbbbbbbb
	clone checkout
	mkdir -p cache/{builds,checkouts} other/{scripts,build/debug} checkout/build/{release,stock}
	for name in kernel-{release-{$a,$b},debug-$a,stock-7-amd64} intree-release-{$a,$b} linux-{7.3,$b,work} \
		root-{forky,stock,package} stock cargo; do
		mkdir "cache/$name"
	done
	touch cache/builds/tools.{1,2}.tar cache/root.lock
	ln -s /cache/linux-7.3 cache/kernel-release-$a/source
	ln -s /cache/kernel-release-$a checkout/build/release/kernel
	ln -s /cache/kernel-stock-7-amd64 checkout/build/stock/kernel
	ln -s /cache/kernel-debug-$a other/build/debug/kernel
	echo 2 >other/build/tools.stamp
	ln -s "$here/other" "$here/deleted" cache/checkouts
	local clean=(on_host LAB_CACHE="$here/cache" make -s -C "$here/checkout" clean-cache)

	exec 8>cache/root.lock
	flock 8
	fails_with "another process is preparing root" "${clean[@]}"
	exec 8>&-
	"${clean[@]}"
	file_is <(cd cache || exit; echo builds/* [c-z]*) "builds/tools.2.tar cargo checkouts intree-release-$a \
kernel-debug-$a kernel-release-$a kernel-stock-7-amd64 linux-7.3 linux-work root-forky root-stock root.lock stock"
	rm -r other checkout/build/stock
	"${clean[@]}"
	file_is <(echo cache/{kernel,root}-*) "cache/kernel-release-$a cache/root-forky"
}

versions_agree() {
	local version
	version=$(dpkg-parsechangelog -l /src/debian/changelog -S Version)
	grep -qx "version = \"$version\"" /src/tools/Cargo.toml
	grep -qF "\"$version-rust\"" /src/include/rdma_rs/version.h
}

extra_package() {
	flock /cache/root.lock sh -c "dpkg --purge hello && sed -i /^hello$/d /.installed"
	file_is <(on_host "$LAB_HOST_TOP/scripts/lab" run --package hello -- hello) "Hello, world!"
	fails_with "Unable to locate package no-such-package" \
		on_host "$LAB_HOST_TOP/scripts/lab" run --package no-such-package -- true
}
