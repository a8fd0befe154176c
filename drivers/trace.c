// SPDX-License-Identifier: GPL-2.0
/*
 * Rust cannot define a tracepoint. Kbuild compiles this file once for each RDMA driver, with
 * TRACE_SYSTEM set to its name, because two modules cannot define the same event.
 */

#include <linux/string_helpers.h>
#include <rdma_rs/core.h>

#define COUNTER_END __PASTE(TRACE_SYSTEM, _counter_end)

/* Writes " NAME=VALUE" for each statistic that is counted, and returns the length, like snprintf(). */
static __maybe_unused size_t format_stats(char *text, size_t size, const struct rdma_hw_stats *stats)
{
	size_t length = 0;
	int i;

	for_each_clear_bit(i, stats->is_disabled, stats->num_counters)
		length += snprintf(length < size ? text + length : NULL, length < size ? size - length : 0,
				   " %s=%llu", stats->descs[i].name, stats->value[i]);
	return length;
}

/* A process chooses its name, which must not be able to forge a field or a line. */
static __maybe_unused void escape_name(char *text, size_t size, const char *name)
{
	memset(text, 0, size);
	string_escape_str(name, text, size - 1, ESCAPE_HEX | ESCAPE_NAP | ESCAPE_APPEND, " \\");
}

#define CREATE_TRACE_POINTS
#include <rdma_rs/trace.h>

static void counter_end(const struct rdma_counter *counter, const struct rdma_rs_process *owner,
			bool last)
{
	__PASTE(trace_, COUNTER_END)(counter, owner, last);
}

extern const struct rdma_rs_tracepoints __PASTE(rdma_rs_tracepoints_, TRACE_SYSTEM);
const struct rdma_rs_tracepoints __PASTE(rdma_rs_tracepoints_, TRACE_SYSTEM) = {
	.counter_end = counter_end,
};
