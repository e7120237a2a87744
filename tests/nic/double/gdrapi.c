/* Stands in for GDRCopy's library, over memory that the host can reach anyway. */
#include "tests/nic/double/gdrapi.h"

#include <stdint.h>
#include <stdlib.h>

struct handle {
    unsigned long address;
};

int gdr_failing_step, gdr_steps_held;

/* Opening, pinning and mapping come in that order, and are undone backwards. */
static int advance(int step)
{
    if (gdr_steps_held != step - 1)
        abort();
    gdr_steps_held += step != gdr_failing_step;
    return step == gdr_failing_step;
}

static int undo(int step)
{
    if (gdr_steps_held-- != step)
        abort();
    return 0;
}

void *gdr_open(void)
{
    return advance(1) == 0 ? &gdr_steps_held : NULL;
}

int gdr_close(void *driver)
{
    (void)driver;
    return undo(1);
}

int gdr_pin_buffer(void *driver, unsigned long address, size_t bytes, uint64_t token,
                   uint32_t space, struct handle *handle)
{
    (void)driver, (void)token, (void)space;
    handle->address = address;
    return (address | bytes) % 65536 != 0 || advance(2);
}

int gdr_unpin_buffer(void *driver, struct handle handle)
{
    (void)driver, (void)handle;
    return undo(2);
}

int gdr_map(void *driver, struct handle handle, void **mapped, size_t bytes)
{
    (void)driver, (void)bytes;
    *mapped = (void *)handle.address;
    return advance(3);
}

int gdr_unmap(void *driver, struct handle handle, void *mapped, size_t bytes)
{
    (void)driver, (void)handle, (void)mapped, (void)bytes;
    return undo(3);
}
