// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Stands in for VMBus and the Hyper-V host below the kernel's hv_netvsc, so that its pairing with
 * a VF can run under QEMU. It offers one synthetic device, with the address of the interface that
 * the parameter "vf" names. Frames on the synthetic path are counted and dropped.
 */

#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/pci.h>

#include "hyperv_net.h"

static char *vf = "";
module_param(vf, charp, 0444);
MODULE_PARM_DESC(vf, "The PCI interface to pair with");

static bool host_uses_vf;
module_param(host_uses_vf, bool, 0444);
MODULE_PARM_DESC(host_uses_vf, "Whether the host was last told to deliver frames to the VF");

static unsigned long synthetic_frames;
module_param(synthetic_frames, ulong, 0444);
MODULE_PARM_DESC(synthetic_frames, "The frames sent on the synthetic path");

static struct {
	struct hv_device device;
	struct netvsc_device channels;
	struct rndis_device filter;
	struct pci_slot *slot;
	u8 address[ETH_ALEN];
} offer;

/* hv_netvsc pairs only with a function in a slot whose name is a number, as pci-hyperv makes. */
static int find_vf(void)
{
	struct net_device *dev = dev_get_by_name(&init_net, vf);
	struct pci_dev *function;

	if (!dev || !dev->dev.parent || !dev_is_pci(dev->dev.parent)) {
		pr_err("netvsc: vf=%s is no PCI interface\n", vf);
		dev_put(dev);
		return -ENODEV;
	}
	function = to_pci_dev(dev->dev.parent);
	ether_addr_copy(offer.address, dev->perm_addr);
	offer.slot = pci_create_slot(function->bus, PCI_SLOT(function->devfn), "100", NULL);
	dev_put(dev);
	return PTR_ERR_OR_ZERO(offer.slot);
}

static void release_static(struct device *dev)
{
}

static void withdraw_offer(void)
{
	device_unregister(&offer.device.device);
	pci_destroy_slot(offer.slot);
}

int __vmbus_driver_register(struct hv_driver *driver, struct module *owner, const char *name)
{
	struct device *dev = &offer.device.device;
	int err = find_vf();

	if (err)
		return err;
	dev->init_name = "synthetic";
	dev->release = release_static;
	dev->dma_parms = &offer.device.dma_parms;
	err = device_register(dev);
	if (err) {
		put_device(dev);
		pci_destroy_slot(offer.slot);
		return err;
	}
	err = driver->probe(&offer.device, driver->id_table);
	if (err)
		withdraw_offer();
	return err;
}

void vmbus_driver_unregister(struct hv_driver *driver)
{
	driver->remove(&offer.device);
	withdraw_offer();
}

static void open_no_subchannels(struct work_struct *work)
{
}

struct netvsc_device *rndis_filter_device_add(struct hv_device *dev, struct netvsc_device_info *info)
{
	struct net_device_context *context = netdev_priv(hv_get_drvdata(dev));
	struct netvsc_device *channels = &offer.channels;

	memset(channels, 0, sizeof(*channels));
	channels->extension = &offer.filter;
	channels->nvsp_version = NVSP_PROTOCOL_VERSION_61;
	channels->max_chn = 1;
	channels->num_chn = 1;
	channels->netvsc_gso_max_size = GSO_LEGACY_MAX_SIZE;
	INIT_WORK(&channels->subchan_work, open_no_subchannels);
	ether_addr_copy(info->mac_adr, offer.address);
	/* The host has announced the VF. Its address identifies it. */
	context->vf_alloc = 1;
	rcu_assign_pointer(context->nvdev, channels);
	return channels;
}

void rndis_filter_device_remove(struct hv_device *dev, struct netvsc_device *channels)
{
	struct net_device_context *context = netdev_priv(hv_get_drvdata(dev));

	RCU_INIT_POINTER(context->nvdev, NULL);
	synchronize_net();
}

int netvsc_switch_datapath(struct net_device *dev, bool to_vf)
{
	struct net_device_context *context = netdev_priv(dev);

	context->data_path_is_vf = to_vf;
	host_uses_vf = to_vf;
	return 0;
}

int netvsc_send(struct net_device *dev, struct hv_netvsc_packet *packet,
		struct rndis_message *message, struct hv_page_buffer *pages, struct sk_buff *skb,
		bool xdp_tx)
{
	/* There is one transmit queue, whose lock is held. */
	synthetic_frames++;
	dev_consume_skb_any(skb);
	return 0;
}

/* hv_netvsc links against these, but the tests do not depend on what they do. */

int netvsc_workqueue_init(void)
{
	return 0;
}

void netvsc_workqueue_destroy(void)
{
}

int rndis_filter_open(struct netvsc_device *channels)
{
	return 0;
}

int rndis_filter_close(struct netvsc_device *channels)
{
	return 0;
}

void rndis_filter_update(struct netvsc_device *channels)
{
}

int rndis_filter_set_offload_params(struct net_device *dev, struct netvsc_device *channels,
				    struct ndis_offload_params *offloads)
{
	return 0;
}

int rndis_set_subchannel(struct net_device *dev, struct netvsc_device *channels,
			 struct netvsc_device_info *info)
{
	return -EOPNOTSUPP;
}

int rndis_filter_set_rss_param(struct rndis_device *filter, const u8 *key)
{
	return -EOPNOTSUPP;
}

int rndis_filter_set_device_mac(struct netvsc_device *channels, const char *mac)
{
	return -EOPNOTSUPP;
}
