/* A NIC in software: real mlx5 rings, served by a thread for a CPU rank and a kernel for a GPU's.
 */
#ifndef MM_TRANSPORT_NIC_SOFT_SOFT_H
#define MM_TRANSPORT_NIC_SOFT_SOFT_H

#include "transport/nic/nic.h"

extern const struct mm_nic_ops mm_soft_nic_ops;

#endif
