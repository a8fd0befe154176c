// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Usage: xsk_pair -i SENDER -i RECEIVER -m drv|zc [-t NAME]...
 *
 * Runs the cases of the kernel's test_xsk.c between two ports, and prints KTAP.
 *
 * xskxceiver runs the same cases, but sends from a made-up Ethernet address, and a MANA drops such
 * frames. This program sends from each port's own address.
 */

#include <getopt.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <bpf/bpf.h>

#include "network_helpers.h"
#include "prog_tests/test_xsk.h"
#include "xsk_xdp_common.h"

/* SKB_DATA_ALIGN(sizeof(struct skb_shared_info)) with 17 fragments, as in Debian's kernel. */
#define SKB_FRAGS 17
#define TAILROOM 320

struct port {
	struct ifobject *object;
	struct ether_addr address;
};

/* network_helpers.c refers to this. */
void test__fail(void)
{
}

static struct port open_port(const char *name, thread_func_t worker)
{
	struct port port = { .object = ifobject_create() };
	char path[64], text[18];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/class/net/%s/address", name);
	file = fopen(path, "r");
	if (!port.object || !file || !fgets(text, sizeof(text), file) || !ether_aton_r(text, &port.address))
		ksft_exit_fail_msg("cannot read %s\n", path);
	fclose(file);

	snprintf(port.object->ifname, sizeof(port.object->ifname), "%s", name);
	port.object->ifindex = if_nametoindex(name);
	port.object->max_skb_frags = SKB_FRAGS;
	port.object->umem_tailroom = TAILROOM;
	if (get_hw_ring_size(port.object->ifname, &port.object->ring) || init_iface(port.object, worker))
		ksft_exit_fail_msg("cannot prepare %s\n", name);
	port.object->hw_ring_size_supp = true;
	port.object->set_ring.default_tx = port.object->ring.tx_pending;
	port.object->set_ring.default_rx = port.object->ring.rx_pending;
	return port;
}

static void run(const struct test_spec *which, enum test_mode mode, struct port ports[2])
{
	struct test_spec test = {
		.tx_pkt_stream_default = pkt_stream_generate(DEFAULT_PKT_CNT, MIN_PKT_SIZE),
		.rx_pkt_stream_default = pkt_stream_generate(DEFAULT_PKT_CNT, MIN_PKT_SIZE),
	};
	int result;

	if (!test.tx_pkt_stream_default || !test.rx_pkt_stream_default)
		ksft_exit_fail_msg("out of memory\n");
	test_init(&test, ports[0].object, ports[1].object, mode, which);
	for (int side = 0; side < 2; side++)
		for (int index = 0; index < MAX_SOCKETS; index++)
			memcpy(ports[side].object->xsk_arr[index].src_mac, &ports[side].address, ETH_ALEN);

	result = test.test_func(&test);
	ksft_test_result_code(result == TEST_PASS ? KSFT_PASS : result == TEST_SKIP ? KSFT_SKIP : KSFT_FAIL,
			      which->name, NULL);
	pkt_stream_restore_default(&test);
	pkt_stream_delete(test.tx_pkt_stream_default);
	pkt_stream_delete(test.rx_pkt_stream_default);
}

static const struct test_spec *nth_case(size_t index)
{
	if (index < ARRAY_SIZE(tests))
		return &tests[index];
	index -= ARRAY_SIZE(tests);
	return index < ARRAY_SIZE(ci_skip_tests) ? &ci_skip_tests[index] : NULL;
}

int main(int argc, char **argv)
{
	const struct test_spec *chosen[ARRAY_SIZE(tests) + ARRAY_SIZE(ci_skip_tests)], *each;
	enum test_mode mode = TEST_MODE_DRV;
	size_t opened = 0, count = 0;
	struct port ports[2];
	int option;

	while ((option = getopt(argc, argv, "i:m:t:")) != -1) {
		if (option == 'i' && opened < 2) {
			ports[opened] = open_port(optarg, opened ? worker_testapp_validate_rx :
								   worker_testapp_validate_tx);
			opened++;
		} else if (option == 'm' && (!strcmp(optarg, "drv") || !strcmp(optarg, "zc"))) {
			mode = strcmp(optarg, "zc") ? TEST_MODE_DRV : TEST_MODE_ZC;
		} else if (option == 't' && count < ARRAY_SIZE(chosen)) {
			for (size_t index = 0; (each = nth_case(index)) && strcmp(each->name, optarg); index++)
				;
			if (!each)
				ksft_exit_fail_msg("there is no case %s\n", optarg);
			chosen[count++] = each;
		} else {
			opened = 0;
			break;
		}
	}
	if (opened != 2)
		ksft_exit_fail_msg("usage: xsk_pair -i SENDER -i RECEIVER -m drv|zc [-t NAME]...\n");
	if (!count)
		while ((each = nth_case(count)))
			chosen[count++] = each;

	ksft_set_plan(count);
	for (size_t index = 0; index < count; index++)
		run(chosen[index], mode, ports);
	ksft_finished();
}
