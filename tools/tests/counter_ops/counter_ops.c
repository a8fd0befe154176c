// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Gives rxe devices plain QP counters, each of which reports all of its port's traffic. */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* hold: binds and unbinds wait while it is set. stale: unbinds of a QP without a counter. */
static bool hold, wide;
static int stale;
module_param(hold, bool, 0644);
module_param(wide, bool, 0644);
module_param(stale, int, 0444);

static char long_name[4000];
static struct rdma_stat_desc long_descs[64];
static atomic_t ids;

static void linger(void)
{
	for (int i = 0; i < 3000 && READ_ONCE(hold); i++)
		msleep(10);
}

static int bind(struct rdma_counter *counter, struct ib_qp *qp, u32 port)
{
	linger();
	if (!counter->id)
		counter->id = atomic_inc_return(&ids);
	qp->counter = counter;
	return 0;
}

static int unbind(struct ib_qp *qp, u32 port)
{
	linger();
	if (!qp->counter) {
		/* The error keeps the core from dropping the reference twice. */
		stale++;
		return -EINVAL;
	}
	qp->counter = NULL;
	return 0;
}

static struct rdma_hw_stats *alloc_stats(struct rdma_counter *counter)
{
	struct rdma_hw_stats *stats;

	stats = counter->device->ops.alloc_hw_port_stats(counter->device, counter->port);
	if (stats && wide && stats->num_counters <= ARRAY_SIZE(long_descs))
		stats->descs = long_descs;
	return stats;
}

static int update(struct rdma_counter *counter)
{
	struct ib_device *device = counter->device;

	return min(device->ops.get_hw_stats(device, counter->stats, counter->port, 0), 0);
}

static void init(struct rdma_counter *counter) {}
static int dealloc(struct rdma_counter *counter) { return 0; }

static const struct ib_device_ops ops = {
	.counter_bind_qp = bind,
	.counter_unbind_qp = unbind,
	.counter_alloc_stats = alloc_stats,
	.counter_update_stats = update,
	.counter_init = init,
	.counter_dealloc = dealloc,
	.size_rdma_counter = sizeof(struct rdma_counter),
#ifdef LAB_PATCHED
	.port_stats_include_bound_qps = 1,
#endif
};

static int add(struct ib_device *device)
{
	if (device->ops.driver_id == RDMA_DRIVER_RXE)
		ib_set_device_ops(device, &ops);
	return 0;
}

static struct ib_client client = { .name = "counter_ops", .add = add };

/* The devices keep pointers to these functions, so the module cannot be unloaded. */
static int __init start(void)
{
	memset(long_name, 'x', sizeof(long_name) - 1);
	for (int i = 0; i < ARRAY_SIZE(long_descs); i++)
		long_descs[i].name = long_name;
	return ib_register_client(&client);
}
module_init(start);
MODULE_DESCRIPTION("Plain QP counters for rxe");
MODULE_LICENSE("Dual MIT/GPL");
