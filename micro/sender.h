/* The ways in which an experiment drives the transports' own steps. `method` is a constant. */
#ifndef MM_MICRO_SENDER_H
#define MM_MICRO_SENDER_H

#include "transport/gda/gda.h"
#include "transport/gda/owner.h"
#include "transport/proxy/owner.h"
#include "transport/proxy/proxy.h"
#include "transport/send.h"

enum mm_method {
    /* A worker's lanes together. The first three are the layer's own calls: over any transport, and
       with what a flood knows of the next two. */
    MM_BY_LINK,
    MM_BY_GDA,
    MM_BY_PROXY,
    MM_BY_PROXY_BASELINE,
    /* Each thread alone. */
    MM_BY_GDA_OWNER,
    MM_BY_GDA_LOCK,
    MM_BY_GDA_HANDOVER,
    MM_BY_PROXY_OWNER,
    MM_BY_NO_TRANSPORT,
    MM_METHODS
};

MM_ANYWHERE enum mm_coop mm_method_coop(enum mm_method method)
{
    return method < MM_BY_GDA_OWNER ? MM_COOP_WARP : MM_COOP_THREAD;
}

/* Of the first three, the one that drives the same transport. */
MM_ANYWHERE MM_CONSTEXPR enum mm_method mm_method_family(enum mm_method method)
{
    switch (method) {
    case MM_BY_GDA:
    case MM_BY_GDA_OWNER:
    case MM_BY_GDA_LOCK:
    case MM_BY_GDA_HANDOVER:
    case MM_BY_NO_TRANSPORT: /* it stores to a gda queue */
        return MM_BY_GDA;
    case MM_BY_PROXY:
    case MM_BY_PROXY_BASELINE:
    case MM_BY_PROXY_OWNER:
        return MM_BY_PROXY;
    case MM_BY_LINK:
    case MM_METHODS:
        break;
    }
    return MM_BY_LINK;
}

/* The layer's. */
static inline enum mm_method mm_method_of(const struct mm_transport_ops *transport)
{
    return transport == &mm_gda_transport     ? MM_BY_GDA
           : transport == &mm_proxy_transport ? MM_BY_PROXY
                                              : MM_BY_LINK;
}

enum mm_form {
    MM_FORM_WORD, /* 8 bytes, inline from a register */
    MM_FORM_INLINE,
    MM_FORM_POINTER,
    MM_FORM_SIGNAL, /* a word as gda's own signals go */
};

struct mm_write {
    enum mm_form form;
    struct mm_put put;
    uint64_t word;
};

/* How a thread builds and rings on a gda queue. Where these are constants, no branch is left. */
struct mm_style {
    enum mm_ordering ordering;
    struct mm_doorbell_mode mode;
    int av_segments;
};

struct mm_sender {
    const struct mm_link *link;
    struct mm_path path;
    struct mm_style style;
    struct mm_wqe head; /* of a WQE to the start of the peer's window */
    uint32_t local_key;
    struct mm_gda_queue *queue;
    struct mm_gda_queue own;
    struct mm_proxy_owner ring;
};

MM_WORKER void mm_sender_open(enum mm_method method, const struct mm_link *link,
                              struct mm_path path, struct mm_sender *sender)
{
    sender->link = link;
    sender->path = path;
    sender->style.ordering = MM_FENCED_DBREC;
    if (mm_method_family(method) == MM_BY_GDA) {
        sender->style.mode = mm_gda_of(link)->mode;
        sender->style.av_segments = mm_gda_of(link)->av_segments;
    }
    if (method == MM_BY_PROXY_OWNER)
        sender->ring = mm_proxy_take(mm_proxy_of(link), mm_proxy_ring_of(mm_proxy_of(link), path));
    if (mm_method_family(method) != MM_BY_GDA || mm_method_coop(method) == MM_COOP_WARP)
        return;
    sender->head = mm_gda_wqe(mm_gda_of(link), path, 0, 0, false);
    sender->queue = mm_gda_queue_of(mm_gda_of(link), path);
    sender->local_key = sender->queue->local_key;
    if (method == MM_BY_GDA_OWNER)
        mm_gda_take(sender->queue, &sender->own);
}

MM_WORKER void mm_sender_close(enum mm_method method, const struct mm_sender *sender)
{
    if (method == MM_BY_GDA_OWNER)
        mm_gda_give_back(sender->queue, &sender->own);
    else if (method == MM_BY_PROXY_OWNER)
        mm_proxy_give_back(mm_proxy_of(sender->link), &sender->ring);
}

MM_ANYWHERE uint32_t mm_write_wqebbs(int av_segments, enum mm_form form, uint32_t bytes)
{
    const uint32_t data = form == MM_FORM_INLINE ? MM_CEIL_DIV(4 + bytes, 16) : 1;
    return mm_wqe_wqebbs(2 + (uint32_t)av_segments + data);
}

MM_WORKER uint32_t mm_sender_wqebbs(const struct mm_sender *sender, struct mm_style style,
                                    struct mm_write write)
{
    return write.form == MM_FORM_SIGNAL
               ? mm_gda_signal_wqebbs(mm_gda_of(sender->link))
               : mm_write_wqebbs(style.av_segments, write.form, write.put.bytes);
}

MM_WORKER void mm_sender_build(const struct mm_sender *sender, struct mm_style style,
                               struct mm_send_queue queue, uint32_t index, struct mm_write write,
                               bool signalled)
{
    const struct mm_link *link = sender->link;
    const struct mm_wqe_data data = {mm_gda_of(link)->local_address + write.put.from,
                                     sender->local_key, write.put.bytes};
    struct mm_wqe wqe = sender->head;
    if (write.put.bytes == 0) /* no experiment sends an empty write, so none needs the branch */
        __builtin_unreachable();
    wqe.index = index;
    wqe.signalled = signalled;
    wqe.av_segments = style.av_segments;
    wqe.remote_address += write.put.to;
    if (write.form == MM_FORM_SIGNAL) {
        wqe.remote_key = mm_gda_target_of(mm_gda_of(link), sender->path)->signal_key;
        mm_gda_build_signal(mm_gda_of(link), queue, wqe, sender->local_key, write.word);
    } else if (write.form == MM_FORM_WORD)
        mm_wqe_write_word(queue, wqe, write.word);
    else if (write.form == MM_FORM_POINTER)
        mm_wqe_write(queue, wqe, data);
    else
        mm_wqe_write_inline(queue, wqe, (const uint32_t *)(link->window + write.put.from),
                            write.put.bytes);
}

/* False, with nothing done, unless there is room. */
MM_WORKER bool mm_try_as_gda_owner(struct mm_sender *sender, struct mm_style style,
                                   struct mm_write write, bool rings)
{
    const uint32_t wqebbs = mm_sender_wqebbs(sender, style, write);
    if (!mm_gda_own_has_room(&sender->own, wqebbs))
        return false;
    mm_sender_build(sender, style, sender->own.send, sender->own.reserved, write, rings);
    sender->own.reserved += wqebbs;
    if (rings)
        mm_gda_own_ring(style.ordering, &sender->own, style.mode);
    return true;
}

MM_WORKER bool mm_send_as_gda_owner(struct mm_sender *sender, struct mm_write write, bool rings)
{
    const uint32_t wqebbs = mm_sender_wqebbs(sender, sender->style, write);
    return mm_gda_own_await_room(&sender->own, wqebbs, &sender->link->watch, sender->path) &&
           mm_try_as_gda_owner(sender, sender->style, write, rings);
}

MM_WORKER bool mm_send_under_lock(struct mm_sender *sender, struct mm_write write)
{
    if (!mm_gda_lock(sender->queue, &sender->link->watch, sender->path))
        return false;
    mm_gda_take(sender->queue, &sender->own);
    const bool sent = mm_send_as_gda_owner(sender, write, true);
    mm_gda_give_back(sender->queue, &sender->own);
    mm_gda_unlock(sender->queue, sender->style.mode);
    return sent;
}

/* Whoever has a batch's last slot rings, so the queue's writes must come to whole batches. */
MM_WORKER bool mm_send_by_handover(const struct mm_sender *sender, struct mm_write write,
                                   uint32_t batch)
{
    const struct mm_watch *watch = &sender->link->watch;
    const struct mm_style style = sender->style;
    const uint32_t wqebbs = mm_sender_wqebbs(sender, style, write);
    uint32_t end;
    uint64_t turn;
    if (!mm_gda_reserve(MM_COOP_THREAD, sender->queue, wqebbs, watch, sender->path, &end))
        return false;
    bool rings = end % (batch * wqebbs) == 0;
    mm_sender_build(sender, style, sender->queue->send, end - wqebbs, write, rings);
    const struct mm_doorbell doorbell = mm_doorbell_of(sender->queue);
    if (!mm_gda_await_turn(MM_COOP_THREAD, sender->queue, style.mode, end - wqebbs, end, watch,
                           sender->path, &turn, &rings))
        return false;
    mm_gda_pass_turn(sender->queue, doorbell, style.mode, mm_index_of(end, (uint32_t)turn + rings),
                     rings);
    return true;
}

MM_WORKER struct mm_segment mm_describe_write(const struct mm_sender *sender, struct mm_write write)
{
    const int queue = mm_proxy_queue_of(mm_proxy_of(sender->link), sender->path);
    const struct mm_signal signal = {write.put.to, write.word};
    return write.form == MM_FORM_WORD ? mm_describe_signal(queue, sender->path.phase, signal)
                                      : mm_describe_put(queue, sender->path.phase, write.put);
}

MM_WORKER bool mm_send_as_proxy_owner(struct mm_sender *sender, struct mm_write write)
{
    if (write.form != MM_FORM_WORD)
        mm_order_stores(mm_proxy_of(sender->link)->payload_scope); /* for the NIC's read of it */
    return mm_proxy_own_send(mm_proxy_of(sender->link), &sender->ring, &sender->link->watch,
                             sender->path, mm_describe_write(sender, write));
}

/* For a thread alone. The write is number `place` of `batch` that one doorbell may serve. */
MM_WORKER bool mm_send_alone(enum mm_method method, struct mm_sender *sender, struct mm_write write,
                             uint32_t place, uint32_t batch)
{
    if (method == MM_BY_GDA_OWNER)
        return mm_send_as_gda_owner(sender, write, place + 1 == batch);
    if (method == MM_BY_GDA_LOCK)
        return mm_send_under_lock(sender, write);
    return method == MM_BY_GDA_HANDOVER ? mm_send_by_handover(sender, write, batch)
                                        : mm_send_as_proxy_owner(sender, write);
}

MM_WORKER bool mm_send_together(enum mm_method method, const struct mm_link *link,
                                struct mm_path path, struct mm_message message)
{
    if (method == MM_BY_PROXY_BASELINE)
        return mm_proxy_send_with(MM_PROGRESS_FROM_HOST, mm_proxy_of(link), &link->watch, path,
                                  message);
    return mm_send(link, path, message);
}

/* A word from each of the first `count` lanes, which the layer's calls have no need of. */
MM_WORKER bool mm_send_words_by_proxy(const struct mm_sender *sender, struct mm_write write,
                                      uint32_t count)
{
    const struct mm_proxy_link *proxy = mm_proxy_of(sender->link);
    const int ring = mm_proxy_ring_of(proxy, sender->path);
    uint32_t first;
    if (!mm_proxy_reserve(MM_PROGRESS_CACHED, proxy, ring, count, &sender->link->watch,
                          sender->path, &first))
        return false;
    if ((uint32_t)mm_lane() < count)
        mm_proxy_enqueue(proxy, ring, first + mm_lane(), mm_describe_write(sender, write));
    return true;
}

/* Waits for all that the sender has rung for. */
MM_WORKER bool mm_sender_complete(enum mm_method method, struct mm_sender *sender)
{
    const struct mm_link *link = sender->link;
    if (method == MM_BY_GDA_OWNER)
        return mm_gda_own_complete(&sender->own, &link->watch, sender->path);
    if (method == MM_BY_PROXY_OWNER)
        return mm_proxy_own_complete(mm_proxy_of(link), &sender->ring, &link->watch, sender->path);
    return mm_flush(link, sender->path);
}

#endif
