/*
 * The protocol's state, as the workers of one rank see it. docs/architecture.md tells the story.
 *
 *   chunk     32 tokens of one rank
 *   manifest  the choices of one chunk that fall on one rank, as entries
 *   packet    the tokens of a chunk that travel under one signal
 *   pass      a packet goes in passes, each with the tokens that the next few experts need first
 *   wave      the same run of chunks from every rank, planned and computed together
 *   slice     a call that the host runs in pieces takes this run of tokens through all its steps
 *   row       one token at one expert
 *   tile      consecutive rows of one expert, multiplied together
 *   band      tiles of one expert that meet each block of its weights together
 */
#ifndef MM_DISPATCH_WORK_H
#define MM_DISPATCH_WORK_H

#include "base/bf16.h"
#include "dispatch/gating.h"
#include "dispatch/placement.h"
#include "transport/core/link.h"

enum {
    MM_CHUNK_TOKENS = 32,
    MM_MAX_PASSES = 8,
    MM_SUM_TASKS_A_WORKER = 3, /* the output is summed in pieces of tokens */
    MM_MOST_PIECE_BYTES = 4096,
    MM_PADDED_ROW_UNIT = 8,
    MM_MAX_NODE_RANKS = 32, /* a forwarding mask has a bit for each */
    MM_NO_RANK = 0xffff,
    MM_WAVE_PLACED = 1 << 30,
    MM_COUNTER_STRIDE = 32, /* words: counters that all workers hit get a cache line each */
};
#define MM_NO_ROW 0xffffffffU

/* One choice of a token, after merging duplicates. */
struct mm_route {
    alignas(8) struct mm_home home; /* MM_NO_RANK if unused */
    float weight;
};

/* One addend of a sum: a result row, or MM_NO_ROW. */
struct mm_term {
    alignas(8) uint32_t row;
    float weight;
};

struct __attribute__((aligned(8))) mm_entry {
    uint32_t slot : 16;
    uint32_t token : 5; /* within the chunk */
    uint32_t choice : 5;
    uint32_t group : 6; /* if not 0, this row returns the sum of the `group` entries ending here */
    float weight;
};

/* A manifest starts with these, which only travel to a gateway; its entries follow. */
struct mm_forwarding {
    uint32_t wanted_by[MM_CHUNK_TOKENS]; /* a bit for each rank of the gateway's node */
    uint8_t pass[MM_CHUNK_TOKENS];
};

struct mm_row {
    alignas(16) uint32_t token_row;
    uint32_t result_row;
    uint32_t entry; /* manifest * manifest_entries + place in it */
    uint32_t tile;
};

struct mm_tile {
    alignas(16) uint32_t slot;
    uint32_t first_row;
    uint32_t rows;
    uint32_t band_first;
    uint32_t band_tiles;
    uint32_t done[2]; /* finished jobs, by enum mm_projection */
};

enum mm_projection { MM_UP, MM_DOWN };

/* The progress of a wave. Zero at the start of a call. */
struct mm_wave {
    alignas(128) uint32_t parts_counted;
    uint32_t laid_out;
    uint32_t placed; /* reaches MM_WAVE_PLACED, however many parts the wave has */
    uint32_t rows;
    uint32_t tiles;
    uint32_t later_waves; /* that the call has */
    uint32_t slot_stride; /* if not 0, each expert has this many rows of the pool, used or not */
    alignas(128) uint32_t down_jobs_done;
    alignas(128) uint32_t next_return;
    uint32_t rows_returned;
    uint32_t retired;          /* its part of the pool is free again */
    uint32_t senders_credited; /* that have seen their share of its results come back */
};

/* The progress of a call. Zero at its start. */
struct mm_progress {
    alignas(128) uint32_t next_job;
    alignas(128) uint32_t next_sum;
    alignas(128) uint32_t passes_sent; /* by all senders */
    uint32_t manifests_sent, packets_led;
    alignas(128) uint32_t spans;
    alignas(128) uint32_t workers_finished[2]; /* of the launches that dispatch and that combine */
};

enum mm_leg { MM_LEG_DISPATCH, MM_LEG_COMBINE, MM_LEGS };

/* What the call has sent to one peer. Zero at its start. */
struct mm_traffic {
    uint64_t row_bytes[MM_LEGS];
    uint64_t control_bytes;
    uint64_t routed_rows;
    uint64_t arrived_ns[MM_LEGS]; /* when a traced call last waited for rows from that peer */
};

enum mm_activity { MM_SENDING, MM_RECEIVING, MM_GEMM_UP, MM_GEMM_DOWN, MM_RETURNING, MM_SUMMING };

struct mm_span {
    uint64_t begin_ns, end_ns;
    enum mm_activity activity;
    uint32_t block;
};

/* The halves of a leg run in one launch, or in two where the host moves the bytes between them. */
enum { MM_HALF_SEND = 1, MM_HALF_RECEIVE = 2 };

/* Sums of row checksums over the checked calls, by peer. */
struct mm_checksums {
    uint64_t sent[MM_LEGS];
    uint64_t received[MM_LEGS];
};

/* Lives on the device, so that a replayed graph advances it. */
struct mm_call {
    uint64_t number; /* from 1 */
    uint32_t checking;
    uint64_t began_ns; /* if traced */
};

/* The geometry of an expert's two projections. */
struct mm_ffn {
    uint32_t intermediate;
    uint32_t columns[2];       /* jobs a tile, by enum mm_projection */
    uint32_t activation_bytes; /* of a row between the two */
    char *activations;
    struct mm_gating gating;
    bool adjusts[2];  /* a projection's sums take more than plain SwiGLU, or than nothing */
    bool weighs_gate; /* by the row's routing weight */
};

/* Set when the layer is created, and the same for every call. */
struct mm_layer_shape {
    uint32_t rank, ranks, channels;
    uint32_t hidden, top_k, experts;
    uint32_t router_width;                 /* the experts, then the zero experts */
    uint32_t slots, most_slots, all_slots; /* of this rank, of any, and of all together */
    uint32_t token_terms;                  /* top_k, a shared expert, an output bias */
    uint32_t row_bytes;                    /* of a row in bfloat16 */
    uint32_t token_bytes;                  /* of a token as it travels */
    uint32_t token_pitch;                  /* from one such row to the next */
    uint32_t result_bytes;                 /* of a result as it travels; its pitch is row_bytes */
    struct mm_layer_formats formats;
    bool has_gate; /* else an up job has as many features as a down job */
    bool output_bias;
    struct mm_ffn routed, shared;

    uint32_t packet_tokens, passes;
    uint32_t pass_ends[MM_MAX_PASSES]; /* the first slot that each leaves to later ones */
    bool issues;          /* a NIC moves the rows for every peer, so no worker copies them */
    uint32_t issued_rows; /* results that a worker returns at once, if it need not add them */
    uint32_t block_rows, row_unit; /* the main loop's */
    uint32_t comm_blocks; /* that take no jobs; with 0, every block has a warp that sends */
    uint32_t node_ranks;  /* not 0 if tokens may cross to a node once and be forwarded in it */
    /* A rank's tokens from which it has its results summed, and sends in passes. */
    uint32_t sums_from_tokens, passes_from_tokens;
    bool sums_early; /* a lone rank sums each token as soon as its own tiles are computed */
};

/* Sized when the layer is created, for the most tokens under the worst routing. */
struct mm_buffers {
    uint32_t slices;       /* of a call of max_tokens */
    uint32_t token_stride; /* the most tokens of a slice, in whole chunks */
    uint32_t chunks, wave_chunks, waves;
    uint32_t ring_waves, ring_tokens; /* of each peer's tokens, that the window holds at once */
    uint32_t parity_rows; /* from a token's row in even calls to that in odd ones; 0 in a ring */
    uint32_t pool_waves;  /* the pool has a part for each of so many waves */
    uint32_t part_rows;   /* a wave that outgrows its part takes the whole pool */
    uint32_t wave_rows, wave_tiles;
    uint32_t manifest_entries, manifest_bytes;

    /* Offsets in the window, the same on every rank. */
    struct {
        uint64_t manifest_signals;  /* [parity][source][chunk] */
        uint64_t packet_signals;    /* [parity][other rank][packet] */
        uint64_t forwarded_signals; /* the same, for gateways: a NIC may add to those above */
        uint64_t result_signals;    /* [wave][source][channel] */
        uint64_t manifests_out;     /* [peer][chunk] */
        uint64_t manifests_in;      /* [parity][source][chunk] */
        uint64_t input;             /* the same as token_rows, unless those are quantised */
        uint64_t token_rows;        /* its own, then [parity][other rank][token in the ring] */
        uint64_t result_rows;       /* [token][term], then the pool */
        uint64_t end;
    } at;
    uint32_t pool_first_row; /* among the result rows */

    char *window;
    mm_bf16 *sliced_input; /* where the window's input is too small for a call */
    mm_bf16 *output;
    int32_t *topk_experts;
    float *topk_weights;
    float *scores;  /* the router's logits, as dispatch/logits.h has them */
    char *expanded; /* quantised token rows as bfloat16 again, for bfloat16 GEMMs */
    int32_t *first_home;
    struct mm_home *homes;
    struct mm_call *call;
    struct mm_checksums *checksums; /* [peer] */
    struct mm_route *routes;        /* [token][choice] */
    struct mm_term *terms;          /* [token][term] */
    struct mm_term *entry_terms;    /* [source][chunk][entry] */
    struct mm_row *rows;            /* [wave][row] */
    struct mm_tile *tiles;          /* [wave][tile] */
    uint32_t *slot_first_row;       /* [wave][slot], and the end */
    uint32_t *slot_first_tile;      /* [wave][slot] */

    /* Only for a rank that has no peers (lone_plan.h). */
    uint64_t *lone_counts; /* [wave][slot], a cache line apart; zero between calls */
    uint64_t *lone_places; /* [token][choice] */
    uint32_t *route_tiles; /* [token][choice], or MM_NO_ROW */
    uint32_t *sum_order;   /* each wave's tokens, by their last expert */

    /* One block, `fresh_bytes` long from `progress`, that each call starts by zeroing. */
    struct mm_progress *progress;
    struct mm_wave *wave_state;
    uint32_t *slot_counts;        /* [wave][slot], MM_COUNTER_STRIDE apart */
    uint32_t *results_owed;       /* [wave][source] */
    struct mm_tile *shared_tiles; /* only `done` is used */
    uint32_t *is_expanded;        /* by expanded row: 1 + the wave of the token that it holds */
    struct mm_traffic *traffic;   /* [peer]; last, as a call's later slices add to it */
    uint64_t fresh_bytes;
};

enum { MM_MOST_JOB_BLOCKS = 2 };

/*
 * A rank's own choice for one call, from its own tokens. Ranks need not agree: manifests and
 * signals tell a receiver all that it must know of a sender's choice.
 */
struct mm_call_plan {
    /* As a sender. */
    bool sums_results;       /* throughput mode */
    uint32_t merged_passes;  /* so many of the first go as one, under one signal */
    uint32_t leading_passes; /* that the workers who multiply send before their first job */
    uint32_t node_ranks;     /* the shape's if gateways are to forward its tokens, else 0 */

    /* As a receiver. */
    uint32_t blocks;
    uint32_t job_blocks; /* that share each job's rows */
    uint32_t tile_rows, band_tiles, round_tiles;
    bool shared_goes_first; /* its down jobs too come before the routed experts' */
    /* A worker returns from so many rows at once, to one of so many shares of the peers. */
    uint32_t return_rows, return_shares;
    uint32_t last_rows, last_return_rows; /* the call's last rows go in these shorter runs */
};

/* Set by each call. */
struct mm_call_arguments {
    uint32_t tokens; /* of this rank, in this slice */
    uint32_t first_token,
        other_tokens;      /* of the call: where the slice starts, and those not in it */
    bool packs_rows;       /* experts read and write the pool in place */
    bool pads_slots;       /* and would rather have rows to spare than unequal shares */
    struct mm_span *spans; /* NULL unless the call is traced */
    uint32_t most_spans;
};

/* A kernel takes it by value. */
struct mm_work {
    struct mm_layer_shape shape;
    struct mm_buffers buffers;
    struct mm_call_plan plan;
    struct mm_call_arguments args;
};

/* A worker's place among those that share a step. */
struct mm_team {
    uint32_t worker;
    uint32_t workers;
};

MM_ANYWHERE uint32_t mm_parity(uint64_t call)
{
    return (uint32_t)(call & 1);
}

MM_ANYWHERE struct mm_path mm_path_to(uint32_t peer, uint32_t channel, enum mm_phase phase)
{
    const struct mm_path path = {(int32_t)peer, (int32_t)channel, phase};
    return path;
}

/* What decides the arithmetic, which slices must not change. */
MM_ANYWHERE uint32_t mm_call_tokens(const struct mm_work *work)
{
    return work->args.tokens + work->args.other_tokens;
}

MM_ANYWHERE uint32_t mm_wave_tokens(const struct mm_work *work)
{
    return work->buffers.wave_chunks * MM_CHUNK_TOKENS;
}

/* Whether all calls and waves take turns in one set of rows for each peer's tokens. */
MM_ANYWHERE bool mm_has_ring(const struct mm_work *work)
{
    return work->shape.ranks > 1 && work->buffers.parity_rows == 0;
}

/* The rows for other ranks' tokens, of one parity. */
MM_ANYWHERE uint64_t mm_received_rows(const struct mm_work *work)
{
    return (uint64_t)(work->shape.ranks - 1) * work->buffers.ring_tokens;
}

/* Where `holder` keeps a token of `source`. */
MM_ANYWHERE uint32_t mm_token_row(const struct mm_work *work, uint64_t call, uint32_t holder,
                                  uint32_t source, uint32_t token)
{
    if (source == holder)
        return token;
    const uint32_t other = source - (source > holder);
    return work->buffers.token_stride + mm_parity(call) * work->buffers.parity_rows +
           other * work->buffers.ring_tokens + token % work->buffers.ring_tokens;
}

MM_ANYWHERE uint64_t mm_token_offset(const struct mm_work *work, uint32_t token_row)
{
    return work->buffers.at.token_rows + (uint64_t)token_row * work->shape.token_pitch;
}

MM_ANYWHERE mm_bf16 *mm_input_row(const struct mm_work *work, uint32_t token)
{
    return (mm_bf16 *)(work->buffers.window + work->buffers.at.input +
                       (uint64_t)token * work->shape.row_bytes);
}

/* Whether the experts read their tokens from `expanded`. */
MM_ANYWHERE bool mm_expands(const struct mm_work *work)
{
    return work->shape.formats.tokens != work->shape.formats.multiply && !work->args.packs_rows;
}

/* No peer writes there, so it needs no parity. */
MM_ANYWHERE uint32_t mm_expanded_row(const struct mm_work *work, uint32_t token_row)
{
    const uint32_t parity_rows = work->buffers.parity_rows;
    return token_row < work->buffers.token_stride + parity_rows ? token_row
                                                                : token_row - parity_rows;
}

/* What a tile's `done` reaches. */
MM_ANYWHERE uint32_t mm_tile_reports(const struct mm_work *work, const struct mm_ffn *ffn,
                                     enum mm_projection projection)
{
    return ffn->columns[projection] * work->plan.job_blocks;
}

MM_ANYWHERE uint64_t mm_result_offset(const struct mm_work *work, uint32_t result_row)
{
    return work->buffers.at.result_rows + (uint64_t)result_row * work->shape.row_bytes;
}

/* The signal that covers a token row of another rank. */
MM_ANYWHERE uint64_t mm_packet_signal_offset(const struct mm_work *work, uint32_t token_row)
{
    return work->buffers.at.packet_signals +
           (uint64_t)((token_row - work->buffers.token_stride) / work->shape.packet_tokens) *
               sizeof(uint64_t);
}

/* From there to the word that a gateway signals in, if the row came through one. */
MM_ANYWHERE uint64_t mm_forwarded_signal_distance(const struct mm_work *work)
{
    return work->buffers.at.forwarded_signals - work->buffers.at.packet_signals;
}

/* The signal of a packet: the call's number, its wave, then a bit for each pass that has arrived.
 */
MM_ANYWHERE uint64_t mm_packet_signal(uint64_t call, uint32_t wave, uint32_t passes)
{
    return call << 32 | wave << MM_MAX_PASSES | passes;
}

MM_ANYWHERE uint32_t mm_slot_pass(const struct mm_work *work, uint32_t slot)
{
    uint32_t pass = 0;
    for (uint32_t earlier = 0; earlier < MM_MAX_PASSES - 1; earlier++)
        pass += slot >= work->shape.pass_ends[earlier];
    return pass;
}

MM_ANYWHERE uint32_t mm_packet_channel(const struct mm_work *work, uint32_t token)
{
    return token % work->buffers.ring_tokens / work->shape.packet_tokens % work->shape.channels;
}

MM_ANYWHERE uint64_t mm_result_signal_offset(const struct mm_work *work, uint32_t wave,
                                             uint32_t source, uint32_t channel)
{
    return work->buffers.at.result_signals +
           (((uint64_t)wave * work->shape.ranks + source) * work->shape.channels + channel) *
               sizeof(uint64_t);
}

MM_ANYWHERE uint64_t mm_pool_rows(const struct mm_work *work)
{
    return MM_MAX((uint64_t)work->buffers.pool_waves * work->buffers.part_rows,
                  (uint64_t)work->buffers.wave_rows);
}

/* Whether skewed routing can make a wave outgrow its part of the pool. */
MM_ANYWHERE bool mm_shares_pool(const struct mm_work *work)
{
    return work->buffers.part_rows < work->buffers.wave_rows;
}

/* This and the next are for a wave that is laid out. */
MM_ANYWHERE bool mm_takes_pool(const struct mm_work *work, uint32_t wave)
{
    return mm_shares_pool(work) && work->buffers.wave_state[wave].rows > work->buffers.part_rows;
}

/* A wave's first row in the pool, whose parts the waves take in turn. */
MM_ANYWHERE uint32_t mm_pool_row(const struct mm_work *work, uint32_t wave)
{
    const uint32_t part = wave % work->buffers.pool_waves;
    return part == 0 || mm_takes_pool(work, wave) ? 0 : part * work->buffers.part_rows;
}

/* Rows of each tile but the last, when `rows` are cut into as few and as even tiles as can be. */
MM_ANYWHERE uint32_t mm_even_tile_rows(const struct mm_work *work, uint32_t rows)
{
    const uint32_t tiles = MM_MAX(MM_CEIL_DIV(rows, work->plan.tile_rows), 1U);
    return MM_ROUND_UP(MM_CEIL_DIV(rows, tiles), work->shape.row_unit * work->plan.job_blocks);
}

/* The most that padding every expert to the busiest may make of `rows` and still pay. */
MM_ANYWHERE uint32_t mm_padded_rows_limit(uint32_t rows, uint32_t slots)
{
    return rows + rows / 4 + 64 * slots;
}

MM_WORKER uint64_t mm_max_of_lanes(uint64_t value)
{
    const uint32_t high = mm_max_of_lanes32((uint32_t)(value >> 32));
    return (uint64_t)high << 32 | mm_max_of_lanes32(value >> 32 == high ? (uint32_t)value : 0);
}

MM_WORKER uint32_t mm_min_of_lanes32(uint32_t value)
{
    return ~mm_max_of_lanes32(~value);
}

MM_WORKER void mm_count_traffic(uint64_t *counter, uint64_t amount)
{
    if (mm_lane() == 0)
        mm_add_relaxed64(counter, amount, MM_SCOPE_DEVICE);
}

#endif
