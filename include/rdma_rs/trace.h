/* SPDX-License-Identifier: GPL-2.0 */
/* The tracepoints of one driver. drivers/trace.c defines TRACE_SYSTEM and COUNTER_END. */

#if !defined(RDMA_RS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define RDMA_RS_TRACE_H

#include <linux/tracepoint.h>

DECLARE_EVENT_CLASS(rdma_rs_counter,
	TP_PROTO(const struct rdma_counter *counter, const struct rdma_rs_process *owner, bool last),
	TP_ARGS(counter, owner, last),

	TP_STRUCT__entry(
		__array(char, dev, IB_DEVICE_NAME_MAX)
		__field(u32, port)
		__field(u32, cntn)
		__field(pid_t, pid)
		__field(bool, last)
		__array(char, comm, 4 * TASK_COMM_LEN)
		__dynamic_array(char, stats, format_stats(NULL, 0, counter->stats) + 1)
	),

	TP_fast_assign(
		strscpy_pad(__entry->dev, counter->device->name);
		__entry->port = counter->port;
		__entry->cntn = counter->id;
		__entry->pid = owner->tgid;
		__entry->last = last;
		escape_name(__entry->comm, sizeof(__entry->comm), owner->comm);
		format_stats(__get_dynamic_array(stats), __get_dynamic_array_len(stats), counter->stats);
	),

	TP_printk("dev=%s port=%u cntn=%u pid=%d comm=%s last=%d%s", __entry->dev, __entry->port,
		  __entry->cntn, __entry->pid, __entry->comm, __entry->last, __get_str(stats))
);

/* DEFINE_EVENT() does not expand the name itself. */
#define DEFINE_COUNTER_EVENT(name)							\
	DEFINE_EVENT(rdma_rs_counter, name,						\
		TP_PROTO(const struct rdma_counter *counter,				\
			 const struct rdma_rs_process *owner, bool last),		\
		TP_ARGS(counter, owner, last))

/* A QP counter is freed. It has its final values. */
DEFINE_COUNTER_EVENT(COUNTER_END);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH rdma_rs
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
