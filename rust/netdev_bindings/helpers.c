// SPDX-License-Identifier: GPL-2.0
/* Macros, inline functions and struct members of the network stack, as functions for Rust. */

#include <rdma_rs/netdev.h>

/* Devices */

static const struct xdp_metadata_ops xdp_metadata_ops;

struct net_device *rdma_rs_helper_alloc_etherdev_mq(unsigned int queues)
{
	return alloc_etherdev_mq(struct_size_t(struct rdma_rs_netdev, channels, queues), queues);
}

struct rdma_rs_netdev *rdma_rs_helper_netdev_priv(struct net_device *dev)
{
	return netdev_priv(dev);
}

void rdma_rs_helper_netdev_setup(struct net_device *dev, const struct rdma_rs_netdev_setup *setup)
{
	SET_NETDEV_DEV(dev, setup->parent);
	eth_hw_addr_set(dev, setup->dev_addr);
	dev->netdev_ops = setup->netdev_ops;
	dev->ethtool_ops = setup->ethtool_ops;
	dev->stat_ops = setup->stat_ops;
	dev->features = setup->features;
	dev->hw_features = setup->hw_features;
	dev->vlan_features = setup->hw_features;
	dev->max_mtu = setup->max_mtu;
	dev->mtu = min(dev->mtu, dev->max_mtu);
	dev->watchdog_timeo = setup->watchdog_timeo;
	dev->dev_port = setup->dev_port;
	dev->priv_flags &= ~IFF_TX_SKB_SHARING;
	dev->request_ops_lock = true;
	dev->xdp_features = setup->xdp_features;
	dev->xdp_metadata_ops = &xdp_metadata_ops;
	netif_set_tso_max_size(dev, setup->tso_max_size);
}

/* Under kCFI, a callback that takes a C enum cannot be written in Rust. */
void rdma_rs_helper_shaper_capabilities(struct net_shaper_binding *binding,
					enum net_shaper_scope scope, unsigned long *flags)
{
	if (scope == NET_SHAPER_SCOPE_NETDEV)
		*flags = BIT(NET_SHAPER_A_CAPS_SUPPORT_METRIC_BPS) |
			 BIT(NET_SHAPER_A_CAPS_SUPPORT_BW_MAX);
}

void rdma_rs_helper_netdev_lock(struct net_device *dev)
{
	netdev_lock(dev);
}

/* Takes the instance lock unless this task holds it. Returns whether it took the lock. */
bool rdma_rs_helper_netdev_lock_unless_held(struct net_device *dev)
{
#ifdef CONFIG_PREEMPT_RT
	struct task_struct *owner = rt_mutex_owner(&dev->lock.rtmutex);
#else
	/* mutex_get_owner() is not exported. The three low bits are flags. */
	struct task_struct *owner = (void *)(atomic_long_read(&dev->lock.owner) & ~7UL);
#endif

	if (owner == current)
		return false;
	netdev_lock(dev);
	return true;
}

void rdma_rs_helper_netdev_unlock(struct net_device *dev)
{
	netdev_unlock(dev);
}

void rdma_rs_helper_netdev_set_controlled(struct net_device *dev, bool controlled)
{
	WRITE_ONCE(rdma_rs_helper_netdev_priv(dev)->controller, controlled ? current : NULL);
}

bool rdma_rs_helper_netdev_is_controlled(struct net_device *dev)
{
	return READ_ONCE(rdma_rs_helper_netdev_priv(dev)->controller) == current;
}

void rdma_rs_helper_netdev_set_failed_over(struct net_device *dev, bool failed_over)
{
	WRITE_ONCE(rdma_rs_helper_netdev_priv(dev)->failed_over, failed_over);
}

bool rdma_rs_helper_netdev_failed_over(struct net_device *dev)
{
	return READ_ONCE(rdma_rs_helper_netdev_priv(dev)->failed_over);
}

/* Returns the hv_netvsc master, or NULL. Only hv_netvsc and bonding set IFF_SLAVE on Ethernet. */
struct net_device *rdma_rs_helper_netdev_netvsc_master(struct net_device *dev)
{
	if (!(dev->flags & IFF_SLAVE) || netif_is_bond_slave(dev))
		return NULL;
	return netdev_master_upper_dev_get(dev);
}

/*
 * The linkwatch work skips a detached device, so deliver the carrier event now.
 * ethtool_op_get_link() is the exported way to call __linkwatch_sync_dev().
 */
void rdma_rs_helper_netif_carrier_off_sync(struct net_device *dev)
{
	netif_carrier_off(dev);
	ethtool_op_get_link(dev);
}

void rdma_rs_helper_netdev_set_max_mtu(struct net_device *dev, unsigned int mtu)
{
	WRITE_ONCE(dev->max_mtu, mtu);
}

void rdma_rs_helper_set_extack(struct netlink_ext_ack *extack, const char *message)
{
	if (extack)
		extack->_msg = message;
}

void rdma_rs_helper_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void rdma_rs_helper_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

void rdma_rs_helper_netdev_address(struct net_device *dev, u8 *address)
{
	memcpy(address, dev->dev_addr, ETH_ALEN);
}

unsigned int rdma_rs_helper_netdev_mtu(struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

void rdma_rs_helper_netdev_set_mtu(struct net_device *dev, unsigned int mtu)
{
	WRITE_ONCE(dev->mtu, mtu);
}

bool rdma_rs_helper_netif_running(struct net_device *dev)
{
	return netif_running(dev);
}

bool rdma_rs_helper_netif_carrier_ok(struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

unsigned int rdma_rs_helper_netdev_num_tx_queues(struct net_device *dev)
{
	return dev->num_tx_queues;
}

unsigned int rdma_rs_helper_netdev_real_num_rx_queues(struct net_device *dev)
{
	return READ_ONCE(dev->real_num_rx_queues);
}

void rdma_rs_helper_netif_tx_wake_all_queues(struct net_device *dev)
{
	netif_tx_wake_all_queues(dev);
}

/* NAPI */

/* Adds the NAPI instance of RX queue and TX queue @index. It gets the settings of the last one. */
void rdma_rs_helper_netif_napi_add(struct net_device *dev, struct napi_struct *napi,
				   int (*poll)(struct napi_struct *, int), int index, int irq)
{
	netif_napi_add_config_locked(dev, napi, poll, index);
	netif_napi_set_irq_locked(napi, irq);
	netif_queue_set_napi(dev, index, NETDEV_QUEUE_TYPE_RX, napi);
	netif_queue_set_napi(dev, index, NETDEV_QUEUE_TYPE_TX, napi);
}

void rdma_rs_helper_netif_napi_del(struct napi_struct *napi)
{
	netif_queue_set_napi(napi->dev, napi->index, NETDEV_QUEUE_TYPE_RX, NULL);
	netif_queue_set_napi(napi->dev, napi->index, NETDEV_QUEUE_TYPE_TX, NULL);
	netif_napi_del_locked(napi);
}

/* Whether threaded NAPI has been turned on or off since this poll was scheduled. */
bool rdma_rs_helper_napi_threading_has_changed(const struct napi_struct *napi)
{
	unsigned long state = READ_ONCE(napi->state);

	return !(state & NAPIF_STATE_SCHED_THREADED) != !(state & NAPIF_STATE_THREADED);
}

void rdma_rs_helper_napi_schedule(struct napi_struct *napi)
{
	if (likely(in_hardirq()))
		napi_schedule_irqoff(napi);
	else
		napi_schedule(napi);
}

/* Dynamic interrupt moderation */

void rdma_rs_helper_dim_init_work(struct dim *dim, work_func_t apply)
{
	INIT_WORK(&dim->work, apply);
}

void rdma_rs_helper_net_dim(struct dim *dim, u16 events, u64 packets, u64 bytes)
{
	struct dim_sample sample = {};

	dim_update_sample(events, packets, bytes, &sample);
	net_dim(dim, &sample);
}

#include "tx.c"
#include "rx.c"
#include "xdp.c"
