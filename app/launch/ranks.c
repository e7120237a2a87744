#include "app/launch/ranks.h"

#include "app/launch/job.h"
#include "app/launch/together.h"
#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What a rank brings to a collective. */
struct offer {
    const char *send;
    char *receive;
    const uint64_t *send_bytes, *receive_bytes;
    uint64_t stride;
};

struct member {
    struct mm_rank rank;
    pthread_t thread;
    struct offer offer;
    uint64_t meetings; /* that it has come to */
};

struct mm_team {
    int size, first;
    struct member *members;
    int *firsts, *counts; /* the ranks of each process */
    double timeout_s;
    mm_rank_body body;
    void *argument;
    struct mm_transfer transfer;
    atomic_int busy; /* ranks that have not ended and are in no collective */

    pthread_mutex_t lock;
    pthread_cond_t adjourned;
    int arrived;
    uint64_t meetings; /* that are over */
};

minimoe_group mm_rank_library_group(const struct mm_rank *rank)
{
    const struct mm_group *group = &rank->group;
    return (minimoe_group){sizeof(minimoe_group),   group->rank,       group->size,
                           group->context,          group->all_gather, group->all_to_all,
                           group->all_to_all_on_gpu};
}

int mm_local_ranks(void)
{
    const int process = mm_processes()->index;
    return mm_job_first_rank(process + 1) - mm_job_first_rank(process);
}

static double patience_s(const struct mm_rank *rank)
{
    /* A second more than the layer's own waits, whose messages say more. */
    return rank->team->timeout_s + (rank->in_step ? 1 : MM_SET_UP_ALLOWANCE_S);
}

static void blame_the_absent(const struct mm_rank *rank)
{
    const struct mm_team *team = rank->team;
    int absent = 0;
    while (team->members[absent].meetings > team->meetings)
        absent++;
    mm_job_fail(mm_fail(MM_COMM_FAILED,
                        "rank %d timed out after %g s waiting for rank %d to join a collective; "
                        "check that rank, or raise the timeout",
                        rank->group.rank, patience_s(rank), team->first + absent));
}

static void await_adjournment(const struct mm_rank *rank)
{
    struct mm_team *team = rank->team;
    const uint64_t meeting = team->meetings;
    const struct timespec deadline = mm_timespec(mm_now_ns() + (uint64_t)(patience_s(rank) * 1e9));
    int waited = 0;
    while (team->meetings == meeting && waited != ETIMEDOUT)
        waited = pthread_cond_timedwait(&team->adjourned, &team->lock, &deadline);
    if (team->meetings == meeting && team->arrived < team->size)
        blame_the_absent(rank);
    while (team->meetings == meeting)
        pthread_cond_wait(&team->adjourned, &team->lock);
}

void mm_rank_once(struct mm_rank *rank, mm_rank_body action, void *argument)
{
    struct mm_team *team = rank->team;
    team->busy--;
    pthread_mutex_lock(&team->lock);
    team->members[rank->local].meetings++;
    if (++team->arrived < team->size) {
        await_adjournment(rank);
    } else {
        pthread_mutex_unlock(&team->lock);
        const enum mm_status status = action(rank, argument);
        if (status != MM_OK)
            mm_job_fail(status);
        pthread_mutex_lock(&team->lock);
        team->arrived = 0;
        team->meetings++;
        pthread_cond_broadcast(&team->adjourned);
    }
    pthread_mutex_unlock(&team->lock);
    mm_job_halt_if_failed();
    team->busy++;
}

static enum mm_status gather_offers(struct mm_rank *rank, void *unused)
{
    (void)unused;
    struct mm_team *team = rank->team;
    char *all = team->members[0].offer.receive;
    const size_t bytes = team->members[0].offer.stride;
    for (int local = 0; local < team->size; local++)
        memmove(all + (size_t)(team->first + local) * bytes, team->members[local].offer.send,
                bytes);
    if (mm_processes()->count > 1) {
        mm_transfer_gather(&team->transfer, all, bytes, team->firsts, team->counts);
        mm_await_transfer(&team->transfer, patience_s(rank), rank->in_step);
    }
    for (int local = 1; local < team->size; local++)
        memcpy(team->members[local].offer.receive, all, (size_t)rank->group.size * bytes);
    return MM_OK;
}

static int all_gather(void *context, const void *mine, void *all, size_t bytes)
{
    struct member *self = context;
    self->offer = (struct offer){.send = mine, .receive = all, .stride = bytes};
    if (bytes > 0)
        mm_rank_once(&self->rank, gather_offers, NULL);
    return 0;
}

/* Both processes go through the pairs of their ranks in one order: by sender, then by receiver. */
static void exchange_with(struct mm_team *team, int process)
{
    const int first = team->firsts[process], end = first + team->counts[process];
    for (int from = first; from < end; from++) {
        for (int local = 0; local < team->size; local++) {
            const struct offer *to = &team->members[local].offer;
            if (to->receive_bytes[from] > 0)
                mm_transfer_receive(&team->transfer, process, to->receive + from * to->stride,
                                    to->receive_bytes[from]);
        }
    }
    for (int local = 0; local < team->size; local++) {
        const struct offer *from = &team->members[local].offer;
        for (int to = first; to < end; to++)
            if (from->send_bytes[to] > 0)
                mm_transfer_send(&team->transfer, process, from->send + to * from->stride,
                                 from->send_bytes[to]);
    }
}

static void exchange_by_alltoallv(struct mm_rank *rank, const struct offer *offer)
{
    const int ranks = rank->group.size;
    int send_bytes[ranks], receive_bytes[ranks], places[ranks];
    for (int peer = 0; peer < ranks; peer++) {
        send_bytes[peer] = (int)offer->send_bytes[peer];
        receive_bytes[peer] = (int)offer->receive_bytes[peer];
        places[peer] = peer * (int)offer->stride;
    }
    mm_transfer_all_to_all(&rank->team->transfer, offer->send, send_bytes, offer->receive,
                           receive_bytes, places);
    mm_await_transfer(&rank->team->transfer, patience_s(rank), rank->in_step);
}

static enum mm_status exchange_by_mpi(struct mm_rank *rank, void *unused)
{
    (void)unused;
    const struct mm_processes *processes = mm_processes();
    const struct offer *offer = &rank->team->members[0].offer;
    /* Alltoallv has one block for each process, and places them with ints. */
    if (rank->group.size == processes->count && offer->stride * processes->count <= INT_MAX) {
        exchange_by_alltoallv(rank, offer);
        return MM_OK;
    }
    for (int step = 1; step <= processes->count; step++)
        exchange_with(rank->team, (processes->index + step) % processes->count);
    mm_await_transfer(&rank->team->transfer, patience_s(rank), rank->in_step);
    return MM_OK;
}

static enum mm_status exchange_by_copy(struct mm_rank *rank, void *unused)
{
    (void)unused;
    const struct mm_team *team = rank->team;
    for (int from = 0; from < team->size; from++) {
        for (int to = 0; to < team->size; to++) {
            const struct offer *sender = &team->members[from].offer;
            const struct offer *receiver = &team->members[to].offer;
            if (receiver->receive_bytes[from] > 0)
                memcpy(receiver->receive + from * receiver->stride,
                       sender->send + to * sender->stride, receiver->receive_bytes[from]);
        }
    }
    return MM_OK;
}

static int all_to_all(void *context, const void *send, const uint64_t *send_bytes, void *receive,
                      const uint64_t *receive_bytes, uint64_t stride)
{
    struct member *self = context;
    self->offer = (struct offer){send, receive, send_bytes, receive_bytes, stride};
    mm_rank_once(&self->rank, mm_processes()->launched ? exchange_by_mpi : exchange_by_copy, NULL);
    return 0;
}

enum mm_status mm_rank_collect(struct mm_rank *rank, const void *mine, uint64_t bytes, void **all)
{
    const struct mm_group *group = &rank->group;
    uint64_t sizes[group->size], send_bytes[group->size], stride = 0, total = 0;
    MM_TRY(mm_group_gather(group, &bytes, sizes, sizeof bytes));
    for (int peer = 0; peer < group->size; peer++) {
        stride = MM_MAX(stride, sizes[peer]);
        send_bytes[peer] = peer == 0 ? bytes : 0;
        sizes[peer] = group->rank == 0 ? sizes[peer] : 0;
    }
    char *blocks = *all = group->rank == 0 ? malloc(stride * group->size + 1) : NULL;
    if (group->rank == 0 && !blocks)
        return mm_fail(MM_UNAVAILABLE, "rank 0 has no memory to collect %d blocks of %llu bytes",
                       group->size, (unsigned long long)stride);
    all_to_all(group->context, mine, send_bytes, blocks, sizes, stride);
    for (int peer = 0; blocks && peer < group->size; total += sizes[peer++])
        memmove(blocks + total, blocks + peer * stride, sizes[peer]);
    return MM_OK;
}

enum mm_status mm_rank_collect_json(struct mm_rank *rank, const json_t *mine, json_t **all)
{
    char *text = json_dumps(mine, JSON_COMPACT), *texts = NULL;
    const enum mm_status status =
        mm_rank_collect(rank, text ? text : "", text ? strlen(text) + 1 : 1, (void **)&texts);
    *all = texts ? json_array() : NULL;
    const char *next = texts;
    for (int other = 0; texts && other < rank->group.size; other++, next += strlen(next) + 1)
        json_array_append_new(*all, *next ? json_loads(next, 0, NULL) : json_null());
    free(text);
    free(texts);
    return status;
}

static void *run_member(void *context)
{
    struct mm_rank *rank = context;
    enum mm_status status = rank->team->body(rank, rank->team->argument);
    if (status == MM_OK)
        status = mm_group_barrier(&rank->group);
    if (status != MM_OK)
        mm_job_fail(status);
    rank->team->busy--;
    mm_job_halt_if_failed();
    return NULL;
}

static void let_ranks_settle(void *argument, enum mm_status status, const char *cause)
{
    (void)status, (void)cause;
    const struct mm_team *team = argument;
    for (int ms = 0; ms < 300 && team->busy > 0; ms++)
        mm_sleep_ns(1000000);
}

static enum mm_status start_members(struct mm_team *team, int ranks)
{
    for (int local = 0; local < team->size; local++) {
        struct member *member = &team->members[local];
        const struct mm_group group = {
            team->first + local, ranks,      member,
            all_gather,          all_to_all, mm_processes()->takes_gpu_memory};
        member->rank = (struct mm_rank){.group = group, .local = local, .team = team};
        const int error = pthread_create(&member->thread, NULL, run_member, &member->rank);
        if (error)
            return mm_fail(MM_UNAVAILABLE, "no thread for rank %d (%s); use fewer ranks a process",
                           group.rank, strerror(error));
    }
    return MM_OK;
}

void mm_ranks_run(double timeout_s, mm_rank_body body, void *argument)
{
    const struct mm_processes *processes = mm_processes();
    int firsts[processes->count], counts[processes->count];
    for (int process = 0; process < processes->count; process++) {
        firsts[process] = mm_job_first_rank(process);
        counts[process] = mm_job_first_rank(process + 1) - firsts[process];
    }
    struct member members[mm_local_ranks()];
    memset(members, 0, sizeof members);
    struct mm_team team = {.size = mm_local_ranks(),
                           .first = mm_job_first_rank(processes->index),
                           .members = members,
                           .firsts = firsts,
                           .counts = counts,
                           .timeout_s = timeout_s,
                           .body = body,
                           .argument = argument,
                           .busy = mm_local_ranks(),
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&team.adjourned, &monotonic);
    struct mm_failure_hook settle = {MM_STAGE_SETTLE, let_ranks_settle, &team, NULL};
    mm_job_add_hook(&settle);

    const enum mm_status status = start_members(&team, mm_job_first_rank(processes->count));
    if (status != MM_OK)
        mm_job_fail(status);
    mm_job_halt_if_failed();
    for (int local = 0; local < team.size; local++)
        pthread_join(members[local].thread, NULL);
    mm_job_remove_hook(&settle);
    mm_transfer_free(&team.transfer);
}
