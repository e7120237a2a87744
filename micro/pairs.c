/* Latency and bandwidth between each two ranks, and the ranks that stand out. */
#include "micro/bandwidth.h"
#include "micro/columns.h"
#include "micro/outliers.h"

#include <stdlib.h>

struct card {
    char host[72];
    char nic[64];
};

/* What a rank measured in one step; `peer` is MM_NO_PEER if it had no partner. */
struct figures {
    int peer;
    struct mm_summary round_trip, rate;
};

struct survey {
    enum mm_link_kind kind;
    uint32_t bytes;
    struct card *cards;
    struct figures *step;
    double *trip_us, *gb_per_s; /* by sender and receiver; on rank 0 alone */
};

static enum mm_status measure(struct mm_lab *lab, const struct survey *survey, struct figures *mine)
{
    const bool paired = mine->peer != MM_NO_PEER;
    struct mm_trial ping = mm_trial_of_ping(lab, mm_method_of(survey->kind), MM_FORM_WORD, 8);
    ping.ping.takes_part = paired;
    ping.ping.peer = mine->peer;
    ping.ping.times_puts = false;
    for (int lower_first = 1; lower_first >= 0; lower_first--) {
        const bool sends = paired && (lab->rank < mine->peer) == lower_first;
        const struct mm_trial flood =
            mm_bandwidth_trial(lab, survey->kind, survey->bytes, mine->peer, sends);
        struct mm_outcome pinged, flooded;
        ping.ping.responds = !sends;
        MM_TRY(mm_trial_run(lab, &ping, &pinged));
        MM_TRY(mm_trial_run_floods(lab, &flood, false, &flooded));
        if (sends)
            *mine = (struct figures){mine->peer, pinged.round_trip, flooded.rate};
    }
    return MM_OK;
}

static enum mm_status report(struct mm_lab *lab, const struct survey *survey, int from)
{
    const struct figures *figures = &survey->step[from];
    const struct card *sender = &survey->cards[from], *receiver = &survey->cards[figures->peer];
    const struct mm_summary goodput = mm_summary_scaled(&figures->rate, survey->bytes / 1e9);
    if (lab->rank == 0) {
        survey->trip_us[from * lab->ranks + figures->peer] = figures->round_trip.p50;
        survey->gb_per_s[from * lab->ranks + figures->peer] = goodput.p50;
    }
    mm_lab_begin_row(lab,
                     json_pack("{si si so so so so si}", "from", from, "to", figures->peer,
                               "from_host", mm_json_text(sender->host), "to_host",
                               mm_json_text(receiver->host), "nic", mm_json_text(sender->nic),
                               "to_nic", mm_json_text(receiver->nic), "bytes", (int)survey->bytes));
    mm_lab_add(lab, json_pack("{so so}", "round_trip_us", mm_summary_json(&figures->round_trip),
                              "gb_per_s", mm_summary_json(&goodput)));
    json_t *transport = json_object_get(lab->row, "transport");
    if (goodput.p50 < lab->options->least_gb_per_s)
        mm_lab_conclude(
            lab,
            json_pack("{ss sO si si sf}", "finding", "below-minimum", "transport", transport,
                      "from", from, "to", figures->peer, "gb_per_s", goodput.p50),
            "Rank %d on %s, NIC %s, sends to rank %d on %s, NIC %s, at %.3g GB/s "
            "over %s, below the minimum of %g.",
            from, sender->host, sender->nic, figures->peer, receiver->host, receiver->nic,
            goodput.p50, json_string_value(transport), lab->options->least_gb_per_s);
    return mm_lab_end_row(lab);
}

static enum mm_status take_step(struct mm_lab *lab, const struct survey *survey, int peer)
{
    struct figures mine = {.peer = peer};
    MM_TRY(measure(lab, survey, &mine));
    MM_TRY(mm_group_gather(lab->me.group, &mine, survey->step, sizeof mine));
    for (int from = 0; from < lab->ranks; from++)
        if (survey->step[from].peer != MM_NO_PEER)
            MM_TRY(report(lab, survey, from));
    return MM_OK;
}

/* Ranks whose numbers differ by one mask form disjoint pairs, which run at once if they can. */
static enum mm_status measure_all(struct mm_lab *lab, const struct survey *survey)
{
    const bool at_once = lab->me.gpu_ranks == 1;
    for (int mask = 1; mask < 2 * lab->ranks; mask++) {
        const int partner = (lab->rank ^ mask) < lab->ranks ? lab->rank ^ mask : MM_NO_PEER;
        for (int lower = 0; lower < lab->ranks; lower++) {
            const int upper = lower ^ mask;
            if (upper < lower || upper >= lab->ranks)
                continue;
            const bool mine = at_once || lab->rank == lower || lab->rank == upper;
            MM_TRY(take_step(lab, survey, mine ? partner : MM_NO_PEER));
            if (at_once)
                break;
        }
    }
    return MM_OK;
}

static void name_outliers(struct mm_lab *lab, const struct survey *survey)
{
    const char *transport = json_string_value(json_object_get(lab->described, "transport"));
    int slow = 0;
    if (lab->ranks < MM_FEWEST_RANKS_TO_JUDGE) {
        mm_lab_skip(lab, "naming a slow rank, which takes %d ranks or more",
                    MM_FEWEST_RANKS_TO_JUDGE);
        return;
    }
    struct mm_standing standings[lab->ranks];
    mm_judge_ranks(lab->ranks, survey->trip_us, survey->gb_per_s, standings);
    for (int rank = 0; rank < lab->ranks; rank++) {
        const struct mm_standing *standing = &standings[rank];
        const struct card *card = &survey->cards[rank];
        if (!standing->is_slow)
            continue;
        slow++;
        mm_lab_conclude(
            lab,
            json_pack("{ss ss si so so sf sf sf}", "finding", "slow", "transport", transport,
                      "rank", rank, "host", mm_json_text(card->host), "nic",
                      mm_json_text(card->nic), "sending", standing->sending, "receiving",
                      standing->receiving, "round_trip", standing->round_trip),
            "%s: rank %d on %s, NIC %s, is slow. Against the usual, it sends at %.0f%%, "
            "receives at %.0f%% and takes %.0f%% for a round trip.",
            transport, rank, card->host, card->nic, 100 * standing->sending,
            100 * standing->receiving, 100 * standing->round_trip);
    }
    if (slow == 0)
        mm_lab_conclude(lab, json_pack("{ss ss}", "finding", "even", "transport", transport),
                        "%s: no rank stands out.", transport);
}

static enum mm_status run_survey(struct mm_lab *lab, const struct survey *survey)
{
    const struct mm_trial flood = mm_bandwidth_trial(lab, survey->kind, survey->bytes, 0, true);
    const struct mm_trial ping = mm_trial_of_ping(lab, flood.method, MM_FORM_WORD, 8);
    MM_TRY(mm_bandwidth_connect(
        lab, survey->kind,
        MM_MAX(mm_payload_window_bytes(&flood), mm_payload_window_bytes(&ping))));
    if (!mm_crew_fits(lab, flood.flood.blocks, flood.flood.threads, 1) ||
        !mm_crew_fits(lab, 1, 1, 2))
        return MM_OK;
    struct card card = {0};
    snprintf(card.host, sizeof card.host, "%s", lab->me.host);
    snprintf(card.nic, sizeof card.nic, "%s",
             json_string_value(json_object_get(lab->described, "nic")));
    MM_TRY(mm_group_gather(lab->me.group, &card, survey->cards, sizeof card));
    MM_TRY(measure_all(lab, survey));
    if (lab->rank == 0)
        name_outliers(lab, survey);
    return MM_OK;
}

static enum mm_status run(struct mm_lab *lab)
{
    const size_t ranks = (size_t)lab->ranks, cells = lab->rank == 0 ? ranks * ranks : 0;
    const struct mm_sizes sizes = mm_lab_sizes(lab, 1 << 16, 1 << 16, 2);
    struct card cards[ranks];
    struct figures step[ranks];
    double *matrices;
    MM_TRY(mm_cpu_alloc(2 * cells * sizeof *matrices, (void **)&matrices));
    enum mm_status status = MM_OK;
    for (int kind = MM_LINK_P2P; kind <= MM_LINK_PROXY; kind++)
        for (int i = 0; status == MM_OK && mm_lab_wants(lab, kind) && i < sizes.count; i++)
            status = run_survey(lab, &(struct survey){kind, MM_MAX(sizes.values[i], 16), cards,
                                                      step, matrices, matrices + cells});
    free(matrices);
    return status;
}

const struct mm_experiment mm_pairs = {
    "pairs",
    "Latency and bandwidth between each two ranks, naming the slow host and NIC",
    (const struct mm_column[]){MM_PLAIN("from", "from", 4),
                               MM_PLAIN("to", "to", 4),
                               MM_PLAIN("from_host", "from_host", 16),
                               MM_PLAIN("to_host", "to_host", 16),
                               MM_TRANSPORT_COLUMNS,
                               MM_PLAIN("to_nic", "to_nic", 6),
                               MM_BYTES_COLUMN,
                               MM_GB_PER_S("gb_per_s.p50", "goodput"),
                               MM_GB_PER_S("gb_per_s.min", "min"),
                               MM_US("round_trip_us.p50", "trip"),
                               MM_US("round_trip_us.p99", "trip_p99"),
                               MM_CHECK_COLUMN,
                               {0}},
    (const struct mm_column[]){{0}},
    "these figures describe only that NIC",
    run};
