/* Learns which weight follows which, and walks each worker through its part of the next. */
#include "daemon/sched/lookahead.h"

#define RELAXED memory_order_relaxed

/* About a microsecond's reading, which is how long real work may have to wait. */
#define SLICE_BYTES (12 * KIB)

static struct footprint *footprint_of(struct lookahead *lookahead, uint64_t weight)
{
    return &lookahead->footprints[weight % CONVOY_STOPS];
}

static void publish(struct lookahead *lookahead, uint64_t weight, int lanes)
{
    lookahead->weight = weight;
    atomic_store_explicit(&lookahead->lanes, lanes, RELAXED);
    atomic_store_explicit(&lookahead->version,
                          atomic_load_explicit(&lookahead->version, RELAXED) + 1,
                          memory_order_release);
}

int64_t lookahead_note_pass(struct lookahead *lookahead, const struct pass *pass, int lanes)
{
    const struct flow *flow = pass->lead;
    if (lookahead->weight && lookahead->weight != flow->weight)
        publish(lookahead, 0, 0);
    if (!flow->weight)
        return 0;
    struct footprint *last = footprint_of(lookahead, flow->last_weight);
    last->is_habit = last->next_weight == flow->weight;
    last->next_weight = flow->weight;

    struct footprint *footprint = footprint_of(lookahead, flow->weight);
    footprint->weight = flow->weight;
    footprint->content = pass->submissions[0]->batch.ops[pass->submissions[0]->done].contents[0];
    footprint->home = pass->home;
    footprint->lanes = pass->job_count <= LOOKAHEAD_WEIGHTS ? lanes : 0;
    for (size_t i = 0; footprint->lanes > 0 && i < LOOKAHEAD_WEIGHTS; i++)
        footprint->ranges[i] = i < pass->job_count ? packed_weight_panels(pass->jobs[i].weight)
                                                   : (struct byte_range){0};
    return lookahead->weight ? pass->opened_ns - lookahead->began_ns : 0;
}

/* What admitting and opening its pass will need has not been touched for a whole lap. */
static void fetch_records(const struct footprint *next, const struct queues *queues)
{
    for (size_t at = 0; at < sizeof *next->content; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)next->content + at);
    __builtin_prefetch(&queues->buckets[next->weight % QUEUES_BUCKETS]);
    __builtin_prefetch(&queues->policy.convoys.stops[next->weight % CONVOY_STOPS]);
}

/* A weight that follows itself is in the caches already. */
void lookahead_start(struct lookahead *lookahead, const struct queues *queues, uint64_t last_weight,
                     int64_t now_ns)
{
    const struct footprint *last = footprint_of(lookahead, last_weight);
    const struct footprint *next = footprint_of(lookahead, last->next_weight);
    if (!last_weight || last->weight != last_weight || !last->is_habit || next == last ||
        next->weight != last->next_weight || next->lanes == 0) {
        if (lookahead->weight)
            publish(lookahead, 0, 0);
        return;
    }
    for (int i = 0; i < LOOKAHEAD_WEIGHTS; i++) {
        atomic_store_explicit(&lookahead->data[i], next->ranges[i].data, RELAXED);
        atomic_store_explicit(&lookahead->bytes[i], next->ranges[i].bytes, RELAXED);
    }
    atomic_store_explicit(&lookahead->home, next->home, RELAXED);
    lookahead->began_ns = now_ns;
    fetch_records(next, queues);
    publish(lookahead, next->weight, next->lanes);
}

static void enter_lane(struct lookahead_cursor *cursor, int lane, bool is_backwards)
{
    int64_t bytes = 0;
    for (int i = 0; i < LOOKAHEAD_WEIGHTS; i++)
        bytes += cursor->ranges[i].bytes;
    cursor->lane = lane;
    cursor->is_backwards = is_backwards;
    cursor->from = share_start(lane, cursor->lanes, bytes);
    cursor->to = share_start(lane + 1, cursor->lanes, bytes);
}

/* A worker reads only what is on its own home: a part of each weight, all of them, or nothing. */
static void restart(const struct lookahead *lookahead, struct lookahead_cursor *cursor,
                    uint32_t version, const struct seats *seats, int worker, bool is_listening)
{
    const int home = atomic_load_explicit(&lookahead->home, RELAXED);
    const int parts = home == PASS_NO_HOME ? seats->homes : 1;
    const int part = seats->all[worker].home % parts;
    const int lanes =
        (int)divide_up(atomic_load_explicit(&lookahead->lanes, RELAXED) - part, parts);
    const int lane = worker / seats->homes;
    if ((home != PASS_NO_HOME && home != seats->all[worker].home) ||
        (lanes == 1 && seats->homes == 1 ? !is_listening : lane >= lanes)) {
        cursor->room = 0;
        return;
    }
    *cursor = (struct lookahead_cursor){version, lanes, .room = lookahead->cache_bytes};
    for (int i = 0; i < LOOKAHEAD_WEIGHTS; i++) {
        const char *data = atomic_load_explicit(&lookahead->data[i], RELAXED);
        const int64_t bytes = atomic_load_explicit(&lookahead->bytes[i], RELAXED);
        const int64_t first = share_start(part, parts, bytes);
        cursor->ranges[i] = (struct byte_range){data ? data + first : NULL,
                                                share_start(part + 1, parts, bytes) - first};
    }
    enter_lane(cursor, lane % lanes, false);
}

static struct byte_range take_slice(struct lookahead_cursor *cursor)
{
    const int64_t bytes = smaller(cursor->to - cursor->from, SLICE_BYTES);
    int64_t at = cursor->is_backwards ? cursor->to - bytes : cursor->from;
    const struct byte_range *range = cursor->ranges;
    for (; at >= range->bytes; range++)
        at -= range->bytes;
    cursor->from += cursor->is_backwards ? 0 : bytes;
    cursor->to -= cursor->is_backwards ? bytes : 0;
    cursor->room -= bytes;
    return (struct byte_range){range->data + at, smaller(bytes, range->bytes - at)};
}

/* If the next worker has not begun, the client probably has its core. It will be late for the pass
 * as well, and this one will take its lane from the back. */
struct byte_range lookahead_next(const struct lookahead *lookahead, struct lookahead_cursor *cursor,
                                 struct seats *seats, int worker, bool is_listening)
{
    const uint32_t version = atomic_load_explicit(&lookahead->version, memory_order_acquire);
    if (version != cursor->version)
        restart(lookahead, cursor, version, seats, worker, is_listening);
    if (cursor->room <= 0)
        return (struct byte_range){0};
    atomic_store_explicit(&seats->all[worker].lookahead, version, RELAXED);

    if (cursor->from == cursor->to) {
        const int next = (cursor->lane + 1) % cursor->lanes;
        const int neighbour = (next * seats->homes + seats->all[worker].home) % seats->count;
        if (cursor->is_backwards || next == cursor->lane ||
            atomic_load_explicit(&seats->all[neighbour].lookahead, RELAXED) == version)
            cursor->room = 0;
        else
            enter_lane(cursor, next, true);
    }
    return cursor->room > 0 && cursor->from < cursor->to ? take_slice(cursor)
                                                         : (struct byte_range){0};
}
