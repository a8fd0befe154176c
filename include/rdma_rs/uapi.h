/* SPDX-License-Identifier: GPL-2.0 */
/* The user-space ABIs that the drivers implement, from the kernel's headers. */

#ifndef RDMA_RS_UAPI_H
#define RDMA_RS_UAPI_H

#include <rdma/efa-abi.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mana-abi.h>

#endif
