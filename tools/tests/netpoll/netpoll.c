// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Polls an interface as netpoll does, with a budget of 0 and interrupts off, while no other poll
 * can run. Loading fails unless that frees the frames which were sent, and receives none.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <net/netdev_lock.h>

#define FRAMES 8
#define ROUND_MS 10
/* Poll for at least this long, so that frames arrive meanwhile. */
#define MIN_ROUNDS 50
#define MAX_ROUNDS 2000

static char *interface = "";
module_param(interface, charp, 0);

static atomic_t freed;

static void count_freed(struct sk_buff *skb)
{
	atomic_inc(&freed);
}

static int send_frame(struct net_device *dev)
{
	struct sk_buff *skb = netdev_alloc_skb(dev, ETH_ZLEN);
	struct ethhdr *header;

	if (!skb)
		return -ENOMEM;
	header = skb_put_zero(skb, ETH_ZLEN);
	ether_addr_copy(header->h_dest, dev->dev_addr);
	ether_addr_copy(header->h_source, dev->dev_addr);
	header->h_proto = skb->protocol = htons(ETH_P_802_EX1);
	skb_reset_mac_header(skb);
	skb_set_network_header(skb, ETH_HLEN);
	skb->destructor = count_freed;
	return dev_direct_xmit(skb, 0) == NETDEV_TX_OK ? 0 : -EIO;
}

static u64 received(struct net_device *dev)
{
	struct rtnl_link_stats64 stats;

	return dev_get_stats(dev, &stats)->rx_packets;
}

/* Returns the work that the driver reports, which must be none. */
static int poll_without_budget(struct net_device *dev)
{
	struct napi_struct *napi;
	int work = 0;

	/* Enabling bottom halves again frees the frames. */
	local_bh_disable();
	local_irq_disable();
	list_for_each_entry(napi, &dev->napi_list, dev_list)
		work += napi->poll(napi, 0);
	local_irq_enable();
	local_bh_enable();
	return work;
}

static int check(struct net_device *dev)
{
	u64 before = received(dev);
	int n, err, work = 0;

	for (n = 0; n < FRAMES; n++) {
		err = send_frame(dev);
		if (err)
			return err;
	}
	if (atomic_read(&freed)) {
		pr_err("frames were freed without a poll\n");
		return -EINVAL;
	}
	for (n = 0; n < MIN_ROUNDS || (n < MAX_ROUNDS && atomic_read(&freed) < FRAMES); n++) {
		msleep(ROUND_MS);
		work += poll_without_budget(dev);
	}
	if (atomic_read(&freed) == FRAMES && !work && received(dev) == before)
		return 0;
	pr_err("%d of %d frames freed, %d units of work, %llu frames received\n",
	       atomic_read(&freed), FRAMES, work, received(dev) - before);
	return -EINVAL;
}

static int __init netpoll_test_init(void)
{
	struct net_device *dev = dev_get_by_name(&init_net, interface);
	struct napi_struct *napi;
	int n, err;

	if (!dev)
		return -ENODEV;
	netdev_lock(dev);
	/* Whoever sets NAPI_STATE_SCHED owns the instance, and interrupts no longer lead to a poll. */
	list_for_each_entry(napi, &dev->napi_list, dev_list)
		while (test_and_set_bit(NAPI_STATE_SCHED, &napi->state))
			msleep(ROUND_MS);
	err = check(dev);
	local_bh_disable();
	list_for_each_entry(napi, &dev->napi_list, dev_list)
		__napi_schedule(napi);
	local_bh_enable();
	netdev_unlock(dev);
	dev_put(dev);
	/* After a failure, frames may still point to the destructor. */
	for (n = 0; n < MAX_ROUNDS && atomic_read(&freed) < FRAMES; n++)
		msleep(ROUND_MS);
	return err;
}

static void __exit netpoll_test_exit(void)
{
}

module_init(netpoll_test_init);
module_exit(netpoll_test_exit);
MODULE_DESCRIPTION("Checks a NAPI poll with a budget of 0");
MODULE_LICENSE("Dual MIT/GPL");
