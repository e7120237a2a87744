#include "app/project/estimate.h"

#include "dispatch/layout.h"
#include "dispatch/schedule.h"
#include "kernels/cuda/fused/blocks.h"

#include <math.h>

#define UP_SHARE (2.0 / 3) /* of an expert's weights and arithmetic */

enum {
    TILE_ROWS = 128, /* about what the GPU's main loops take */
    MOST_POOL_WAVES = 8,
};

/* One rank's share of the hardware. Rates are for a microsecond. */
struct machine {
    const struct mm_scenario *scenario;
    const struct mm_work *work;
    const double *constants;
    double link_bytes, node_bytes, memory_bytes, weight_bytes, operations, bf16_operations;
    double sms, issue_us;
};

static void raise_to(double *value, double other)
{
    *value = fmax(*value, other);
}

double mm_knee(const double constants[MM_CONSTANTS], bool uses_dc)
{
    return constants[uses_dc ? MM_DC_KNEE_CONNECTIONS : MM_KNEE_CONNECTIONS];
}

double mm_knee_share(const double constants[MM_CONSTANTS], bool uses_dc, double connections)
{
    return pow(fmax(connections / mm_knee(constants, uses_dc), 1),
               constants[uses_dc ? MM_DC_KNEE_EXPONENT : MM_KNEE_EXPONENT]);
}

enum mm_limit mm_bottleneck(const struct mm_modelled_time *time)
{
    enum mm_limit longest = MM_LIMIT_LINK;
    for (enum mm_limit limit = MM_LIMIT_LINK; limit < MM_LIMITS; limit++)
        if (time->busy_us[limit] > time->busy_us[longest])
            longest = limit;
    return longest;
}

/* A leg's rows, manifests and signals. All limits work at once, so the slowest sets the time. */
static struct mm_modelled_time transfer(const struct machine *machine, int leg,
                                        enum mm_signalling way)
{
    const struct mm_scenario *scenario = machine->scenario;
    const double *constants = machine->constants;
    const double row_bytes = (double)mm_leg_row_bytes(machine->work, leg);
    struct mm_modelled_time time = {0};
    double *busy = time.busy_us;
    for (uint32_t index = 0; index < machine->work->shape.ranks; index++) {
        const struct mm_rank_traffic *rank = &scenario->traffic->ranks[index];
        const double nic_messages =
            constants[MM_NIC_MESSAGES_PER_S] / 1e6 *
            mm_knee_share(constants, scenario->uses_dc,
                          (double)rank->wire_peers * machine->work->shape.channels);
        for (int direction = 0; direction < MM_DIRECTIONS; direction++) {
            const struct mm_flow *flow = &rank->wire[leg][direction];
            raise_to(&busy[MM_LIMIT_LINK],
                     (flow->rows * row_bytes + mm_flow_control_bytes(flow, way)) /
                         machine->link_bytes);
            raise_to(&busy[MM_LIMIT_NODE_LINK],
                     rank->node_rows[leg][direction] * row_bytes / machine->node_bytes);
            raise_to(&busy[MM_LIMIT_MESSAGES], mm_flow_messages(flow, way) / nic_messages);
        }
        /* Tokens are issued with their signal. Results, at worst, are issued one at a time. */
        const struct mm_flow *sent = &rank->wire[leg][MM_OUTWARD];
        const uint64_t issues = sent->signals[way] + (leg == MM_LEG_COMBINE ? sent->rows : 0);
        raise_to(&busy[MM_LIMIT_ISSUE], issues * machine->issue_us / machine->sms);
        if (scenario->by_vendor)
            raise_to(&busy[MM_LIMIT_ISSUE],
                     mm_flow_messages(sent, way) * 1e6 / constants[MM_PROXY_MESSAGES_PER_S]);
        if (scenario->by_proxy)
            raise_to(&busy[MM_LIMIT_PROXY], mm_flow_messages(sent, way) * 1e6 /
                                                constants[MM_PROXY_MESSAGES_PER_S] /
                                                scenario->proxy_workers);
    }
    time.us = busy[mm_bottleneck(&time)];
    return time;
}

/* The passes over memory outside the GEMMs, each on the rank that it takes longest. */
struct passes {
    double quantise_us, pack_us, presum_us, reduce_us;
};

static struct passes memory_passes(const struct machine *machine)
{
    const struct mm_work *work = machine->work;
    const double row_us = work->shape.row_bytes / machine->memory_bytes;
    const double token_us = work->shape.token_bytes / machine->memory_bytes + row_us;
    const double result_us = work->shape.result_bytes / machine->memory_bytes;
    struct passes passes = {0};
    for (uint32_t index = 0; index < work->shape.ranks; index++) {
        const struct mm_rank_traffic *rank = &machine->scenario->traffic->ranks[index];
        const uint64_t returned = rank->wire[MM_LEG_COMBINE][MM_OUTWARD].rows +
                                  rank->node_rows[MM_LEG_COMBINE][MM_OUTWARD];
        if (mm_is_quantised(work->shape.formats.tokens))
            raise_to(&passes.quantise_us, rank->tokens * token_us);
        if (work->plan.sums_results && returned)
            raise_to(&passes.presum_us, rank->expert_rows * row_us + returned * result_us);
        else if (mm_is_quantised(work->shape.formats.results))
            raise_to(&passes.presum_us, returned * (row_us + result_us));
        raise_to(&passes.pack_us, rank->expert_rows * token_us);
        raise_to(&passes.reduce_us, (rank->terms + rank->tokens) * row_us);
    }
    return passes;
}

/* Reading and multiplying overlap, but not fully where they take about as long. */
static struct mm_modelled_time gemms(const struct machine *machine, int intermediate, double reads,
                                     double rows)
{
    const struct mm_model *model = machine->scenario->model;
    const double values = (2.0 + mm_has_gate(model->function)) * model->hidden * intermediate;
    const double reading =
        reads * values * mm_format_weight_bytes(model->formats.weights) / machine->weight_bytes;
    const double multiplying = 2 * rows * values / machine->operations;
    return (struct mm_modelled_time){
        hypot(reading, multiplying),
        {[MM_LIMIT_WEIGHTS] = reading, [MM_LIMIT_ARITHMETIC] = multiplying}};
}

/* The work of the rank that computes longest. */
struct computing {
    struct mm_modelled_time routed, shared;
    double router_us;
    uint32_t wave_tiles;
};

static struct computing computing_of(const struct machine *machine)
{
    const struct mm_scenario *scenario = machine->scenario;
    const struct mm_model *model = scenario->model;
    const uint64_t waves = mm_traffic_waves(scenario->traffic, scenario->fused);
    struct computing longest = {.wave_tiles = 1};
    for (uint32_t index = 0; index < machine->work->shape.ranks; index++) {
        const struct mm_rank_traffic *rank = &scenario->traffic->ranks[index];
        const uint64_t reads = MM_MIN(waves * rank->experts_used, rank->expert_rows);
        const struct mm_modelled_time routed =
            gemms(machine, model->intermediate, (double)reads, (double)rank->expert_rows);
        const struct mm_modelled_time shared =
            gemms(machine, model->shared_intermediate, rank->tokens > 0, (double)rank->tokens);
        if (scenario->runs_router)
            raise_to(&longest.router_us, 2.0 * rank->tokens * model->hidden *
                                             mm_router_width(model) / machine->bf16_operations);
        if (routed.us + shared.us <= longest.routed.us + longest.shared.us)
            continue;
        longest.routed = routed;
        longest.shared = shared;
        longest.wave_tiles = (uint32_t)MM_MAX(
            MM_MAX(rank->experts_used, MM_CEIL_DIV(rank->expert_rows, waves * TILE_ROWS)), 1);
    }
    return longest;
}

/* The passes, not whole, that serve the first `share` of a rank's experts. */
static double passes_through(const struct mm_layer_shape *shape, double share)
{
    const double slots = share * shape->pass_ends[shape->passes - 1];
    double passes = 0;
    for (uint32_t pass = 0, first = 0; pass < shape->passes; first = shape->pass_ends[pass++])
        passes += fmin(fmax((slots - first) / (shape->pass_ends[pass] - first), 0), 1);
    return passes;
}

/* The share of a leg's rows that belongs to the first `passes`, which need not be whole. */
static double share_through(const struct machine *machine, int leg, double passes)
{
    const uint64_t *rows = machine->scenario->traffic->pass_rows[leg];
    double within = 0, all = 0;
    for (uint32_t pass = 0; pass < machine->work->shape.passes; pass++) {
        within += rows[pass] * fmin(fmax(passes - pass, 0), 1);
        all += (double)rows[pass];
    }
    return all > 0 ? within / all : passes / machine->work->shape.passes;
}

/* The kernel's own order of jobs, with one job for each projection of a tile. */
static struct mm_work tile_schedule(const struct machine *machine)
{
    struct mm_work order = {.shape = {.ranks = machine->work->shape.ranks,
                                      .all_slots = 1,
                                      .row_bytes = 1,
                                      .block_rows = TILE_ROWS},
                            .buffers.wave_chunks = 1};
    uint32_t *columns = order.shape.routed.columns;
    columns[MM_UP] = MM_CEIL_DIV(machine->scenario->model->intermediate, MM_UP_FEATURES);
    order.plan = mm_plan_call(&order, (uint32_t)ceil(machine->sms), (struct mm_pairing){0});
    columns[MM_UP] = columns[MM_DOWN] = 1;
    return order;
}

struct stages {
    double leg_us[MM_LEGS], latency_us, reduce_us;
};

/*
 * Follows the fused kernel tile by tile. Results queue for the link behind all the tokens that the
 * ring holds, and each later wave of tokens behind the results that make room for it.
 */
static double overlapped_us(const struct machine *machine, const struct computing *computing,
                            struct stages stages)
{
    const struct mm_work *work = machine->work, order = tile_schedule(machine);
    const uint32_t tiles = computing->wave_tiles;
    const double tile_us = computing->routed.us / work->buffers.waves / tiles;
    const double arriving_us = stages.leg_us[MM_LEG_DISPATCH] / work->buffers.waves;
    const double leaving_us = stages.leg_us[MM_LEG_COMBINE] / work->buffers.waves;
    const uint32_t ring = work->buffers.ring_waves;
    double computed = computing->shared.us, sent = ring * arriving_us, starts[ring];
    for (uint32_t wave = 0; wave < ring; wave++)
        starts[wave] = wave * arriving_us;
    double pool_free[MOST_POOL_WAVES] = {0};
    assert(work->buffers.pool_waves <= MOST_POOL_WAVES);
    for (uint32_t wave = 0; wave < work->buffers.waves; wave++) {
        raise_to(&computed, pool_free[wave % work->buffers.pool_waves]);
        for (uint32_t job = 0; job < 2 * tiles; job++) {
            uint32_t tile = job;
            const enum mm_projection projection = mm_interleave(&order, tiles, &tile);
            const double before = passes_through(&work->shape, (double)tile / tiles);
            const double passes = passes_through(&work->shape, (tile + 1.0) / tiles);
            if (projection == MM_UP) {
                const double arrived =
                    starts[wave % ring] +
                    arriving_us * share_through(machine, MM_LEG_DISPATCH, ceil(passes));
                computed = fmax(computed, stages.latency_us + arrived) + UP_SHARE * tile_us;
                continue;
            }
            computed += (1 - UP_SHARE) * tile_us;
            sent = fmax(sent, computed) +
                   leaving_us * (share_through(machine, MM_LEG_COMBINE, passes) -
                                 share_through(machine, MM_LEG_COMBINE, before));
        }
        pool_free[wave % work->buffers.pool_waves] = sent;
        if (wave + ring < work->buffers.waves) {
            starts[wave % ring] = sent + stages.latency_us;
            sent += arriving_us;
        }
    }
    return fmax(computed + stages.reduce_us,
                sent + stages.latency_us + stages.reduce_us / work->buffers.waves);
}

static void add_busy(struct mm_modelled_time *sum, const struct mm_modelled_time *part)
{
    for (int limit = 0; limit < MM_LIMITS; limit++)
        sum->busy_us[limit] += part->busy_us[limit];
}

/* `beside_us` of memory traffic overlaps the transfer, and `serial_us` does not. */
static struct mm_modelled_time leg_alone(const struct machine *machine, int leg, double latency_us,
                                         double beside_us, double serial_us)
{
    struct mm_modelled_time time = transfer(machine, leg, MM_AS_SPLIT);
    time.busy_us[MM_LIMIT_LATENCY] =
        latency_us +
        machine->constants[leg == MM_LEG_DISPATCH ? MM_DISPATCH_FIXED_US : MM_COMBINE_FIXED_US];
    time.busy_us[MM_LIMIT_MEMORY] = beside_us + serial_us;
    time.us = time.busy_us[MM_LIMIT_LATENCY] + fmax(time.us, beside_us) + serial_us;
    return time;
}

static struct mm_modelled_time whole_layer(const struct machine *machine, double latency_us,
                                           const struct computing *computing, struct passes passes)
{
    const bool fused = machine->scenario->fused;
    const uint32_t calls = fused ? 1 : machine->scenario->traffic->slices;
    const double fixed_us = calls * (machine->constants[MM_DISPATCH_FIXED_US] +
                                     machine->constants[MM_COMBINE_FIXED_US]);
    const double trips_us = calls * 2 * latency_us;
    struct mm_modelled_time layer = {
        fixed_us + computing->router_us + passes.quantise_us,
        {[MM_LIMIT_LATENCY] = fixed_us + trips_us,
         [MM_LIMIT_MEMORY] = passes.quantise_us + passes.presum_us + passes.reduce_us}};
    struct stages stages = {.latency_us = latency_us, .reduce_us = passes.reduce_us};
    for (int leg = 0; leg < MM_LEGS; leg++) {
        const struct mm_modelled_time moved =
            transfer(machine, leg, fused ? MM_AS_FUSED : MM_AS_SPLIT);
        stages.leg_us[leg] = moved.us;
        add_busy(&layer, &moved);
    }
    raise_to(&stages.leg_us[MM_LEG_COMBINE], passes.presum_us);
    add_busy(&layer, &computing->routed);
    add_busy(&layer, &computing->shared);
    layer.us += fused
                    ? overlapped_us(machine, computing, stages)
                    : stages.leg_us[MM_LEG_DISPATCH] + computing->routed.us + computing->shared.us +
                          stages.leg_us[MM_LEG_COMBINE] + trips_us + passes.reduce_us;
    return layer;
}

struct mm_estimate mm_estimate(const struct mm_scenario *scenario,
                               const double constants[MM_CONSTANTS])
{
    const double tera = 1e6 / scenario->ranks_per_gpu;
    const bool by_proxy = scenario->by_proxy || scenario->by_vendor;
    const double dc_us = scenario->uses_dc ? constants[MM_DC_US] : 0;
    const struct machine machine = {
        .scenario = scenario,
        .work = &scenario->traffic->work,
        .constants = constants,
        .link_bytes = constants[MM_LINK_GBPS] * 1e3 / 8,
        .node_bytes = constants[MM_NODE_GB_PER_S] * 1e3,
        .memory_bytes = constants[MM_MEMORY_TB_PER_S] * tera,
        .weight_bytes = constants[MM_WEIGHTS_TB_PER_S] * tera,
        .operations = constants[mm_tflops_of(scenario->model->formats.multiply)] * tera,
        .bf16_operations = constants[MM_BF16_TFLOPS] * tera,
        .sms = constants[MM_GPU_SMS] / scenario->ranks_per_gpu,
        .issue_us = constants[by_proxy ? MM_PROXY_ISSUE_US : MM_WQE_ISSUE_US] + dc_us,
    };
    struct mm_estimate estimate = {0};
    for (uint32_t rank = 0; rank < machine.work->shape.ranks; rank++)
        estimate.connections =
            MM_MAX(estimate.connections,
                   (int)(scenario->traffic->ranks[rank].wire_peers * machine.work->shape.channels));
    const double round_trip_us =
        constants[by_proxy ? MM_PROXY_ROUND_TRIP_US : MM_WQE_ROUND_TRIP_US];
    const double latency_us = estimate.connections ? round_trip_us / 2 + dc_us : 0;
    const struct passes passes = memory_passes(&machine);
    const struct computing computing = computing_of(&machine);
    estimate.leg[MM_LEG_DISPATCH] =
        leg_alone(&machine, MM_LEG_DISPATCH, latency_us, passes.pack_us, passes.quantise_us);
    estimate.leg[MM_LEG_COMBINE] =
        leg_alone(&machine, MM_LEG_COMBINE, latency_us, passes.presum_us, passes.reduce_us);
    estimate.layer = whole_layer(&machine, latency_us, &computing, passes);
    estimate.experts_us = computing.routed.us + computing.shared.us;
    return estimate;
}
