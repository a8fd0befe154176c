// SPDX-License-Identifier: GPL-2.0 OR MIT

/*
 * XDP programs that act on IPv4 packets to the discard port, and pass all others.
 * build.rs extracts each section as bare instructions, so none may need a relocation.
 */

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/udp.h>

#define DISCARD_PORT 9

/* xdp.rs replaces this constant with an XSKMAP. */
#define SOCKETS ((void *)0x0123456789abcdef)

#define PROGRAM(name, action)							\
	__attribute__((section(#name))) int xdp_##name(struct xdp_md *ctx)	\
	{									\
		struct headers *h = (void *)(long)ctx->data;			\
										\
		if ((void *)(h + 1) > (void *)(long)ctx->data_end ||		\
		    h->eth.h_proto != __builtin_bswap16(ETH_P_IP) ||		\
		    h->udp.dest != __builtin_bswap16(DISCARD_PORT))		\
			return XDP_PASS;					\
		return action;							\
	}

struct headers {
	struct ethhdr eth;
	struct iphdr ip;
	struct udphdr udp;
} __attribute__((packed));

static long (*const bpf_redirect)(__u32 ifindex, __u64 flags) = (void *)BPF_FUNC_redirect;
static long (*const bpf_redirect_map)(void *map, __u64 key, __u64 flags) =
	(void *)BPF_FUNC_redirect_map;

/* Swapping source and destination leaves the checksums valid. */
static __always_inline void swap_addresses(struct headers *h)
{
	struct headers old = *h;

	__builtin_memcpy(h->eth.h_dest, old.eth.h_source, ETH_ALEN);
	__builtin_memcpy(h->eth.h_source, old.eth.h_dest, ETH_ALEN);
	h->ip.daddr = old.ip.saddr;
	h->ip.saddr = old.ip.daddr;
}

PROGRAM(pass, XDP_PASS)
PROGRAM(drop, XDP_DROP)
PROGRAM(abort, XDP_ABORTED)
PROGRAM(reflect, (swap_addresses(h), XDP_TX))
PROGRAM(redirect, (swap_addresses(h), bpf_redirect(ctx->ingress_ifindex, 0)))
PROGRAM(socket, bpf_redirect_map(SOCKETS, ctx->rx_queue_index, XDP_PASS))
