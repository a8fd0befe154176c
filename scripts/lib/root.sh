# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Builds the Debian root.

check_host() {
	[ "$(uname -m)" = x86_64 ] || die "this machine is $(uname -m); run the lab on x86_64"
	[ "$(id -u)" -eq 0 ] || die "the lab builds and enters a chroot; run it as root"
	command -v apt-get >/dev/null || die "apt-get is missing; run the lab on Debian"
	unshare --mount true 2>/dev/null ||
		die "cannot create a mount namespace; give this container CAP_SYS_ADMIN"
}

install_host_packages() {
	apt-get update &&
		DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
			mmdebstrap debian-archive-keyring ca-certificates
}

# Prints the mirror to use, or nothing for mmdebstrap's default.
mirror() {
	if [ -n "${LAB_MIRROR:-}" ]; then
		echo "$LAB_MIRROR"
		return
	fi
	# shellcheck disable=SC2016 # apt expands the field.
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Prints the host's apt options that decide whether a mirror can be used.
apt_options() {
	apt-config dump | grep -E '^Acquire::(Check-Date|Check-Valid-Until|Retries|https?::Proxy) ' || true
	echo 'APT::Install-Recommends "false";'
}

bootstrap() {
	local mirrors
	mapfile -t mirrors < <(mirror)
	apt_options >"$cache/apt.conf"
	rm -rf --one-file-system "$root.new"
	# In a namespace of its own, an interrupted run leaves no mount behind.
	unshare --mount mmdebstrap --variant=apt --include=ca-certificates \
		--aptopt="$cache/apt.conf" "$suite" "$root.new" "${mirrors[@]}" &&
		mkdir -p "$root.new"/{src,cache,host,share} &&
		mv "$root.new" "$root"
}

install_packages() {
	printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
	chmod +x "$root/usr/sbin/policy-rc.d"
	# shellcheck disable=SC2016,SC2046 # One word per package, expanded inside.
	"$top/scripts/enter" sh -ec '
		export DEBIAN_FRONTEND=noninteractive
		dpkg --configure -a || apt-get install -y --fix-broken
		apt-get update
		apt-get install -y "$@"
		apt-get clean
		dpkg-query -W >/cache/versions' - $(settings "$top/scripts/config/packages")
}

prepare_root() {
	local stamp
	stamp=$root/.packages-$(settings "$top/scripts/config/packages" | key)
	[ ! -e "$stamp" ] || return 0
	lock root
	[ ! -e "$stamp" ] || return 0
	if [ ! -d "$root" ]; then
		command -v mmdebstrap >/dev/null ||
			step host "installing mmdebstrap" install_host_packages
		step root "creating a Debian $suite root in $cache" bootstrap
	fi
	step packages "installing compilers, QEMU and RDMA user space" install_packages
	# What is compiled in the root is keyed on this file.
	"$top/scripts/enter" dpkg-query -W bindgen clang gcc rustc >"$root/.toolchain"
	touch "$stamp"
}
