/* Linked into a second minimoe, whose host it gives two ConnectX NICs. */
#include "tests/nic/double/double.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void start(void)
{
    const char *share = getenv("MINIMOE_COUNTED_SHARE");
    double_start(&(struct fake_host){.nics = {{"mlx5_0", .roce = true}, {"mlx5_1", .roce = true}},
                                     .keeps_files = true,
                                     .counted_share = share ? strtod(share, NULL) : 0});
}

__attribute__((destructor)) static void stop(void)
{
    if (double_stop(NULL) != MM_OK) {
        fprintf(stderr, "the double: %s\n", mm_error_message());
        _exit(99);
    }
}
