// SPDX-License-Identifier: GPL-2.0 OR MIT
/* qps COUNT: brings QPs of rxe0 to INIT, prints their numbers, and keeps them for a minute. */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);

	while (strcmp(ibv_get_device_name(*device), "rxe0"))
		device++;
	struct ibv_context *context = ibv_open_device(*device);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);

	for (int left = atoi(argv[1]); left; left--) {
		struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
		struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
		struct ibv_qp *qp = ibv_create_qp(pd, &init);

		if (!qp || ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS))
			return 1;
		dprintf(1, "%u\n", qp->qp_num);
	}
	return sleep(60);
}
