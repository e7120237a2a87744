#include "transport/nic/ladder/contact.h"

template <enum mm_link_kind KIND>
static __global__ void make_contact(const __grid_constant__ struct mm_link link,
                                    const struct mm_contact contact)
{
    mm_contact_run(KIND, &link, contact);
}

const void *mm_contact_kernel(enum mm_link_kind kind)
{
    return kind == MM_LINK_GDA ? (const void *)make_contact<MM_LINK_GDA>
                               : (const void *)make_contact<MM_LINK_PROXY>;
}
