/* A binary heap that knows where each of its items is. */
#include "bench/simulator/agenda.h"

#include "bench/harness/die.h"

struct agenda agenda_create(int capacity)
{
    struct agenda agenda = {.heap = calloc(capacity + 1, sizeof *agenda.heap),
                            .places = calloc(capacity, sizeof *agenda.places)};
    if (!agenda.heap || !agenda.places)
        die("out of memory");
    return agenda;
}

void agenda_destroy(struct agenda *agenda)
{
    free(agenda->heap);
    free(agenda->places);
}

static void put(struct agenda *agenda, int place, struct appointment appointment)
{
    agenda->heap[place] = appointment;
    agenda->places[appointment.who] = place;
}

static void settle(struct agenda *agenda, int place, struct appointment appointment)
{
    const struct appointment *heap = agenda->heap;
    for (; place > 1 && heap[place / 2].ns > appointment.ns; place /= 2)
        put(agenda, place, heap[place / 2]);
    for (int child; (child = 2 * place) <= agenda->count; place = child) {
        child += child < agenda->count && heap[child + 1].ns < heap[child].ns;
        if (heap[child].ns >= appointment.ns)
            break;
        put(agenda, place, heap[child]);
    }
    put(agenda, place, appointment);
}

void agenda_set(struct agenda *agenda, int who, int64_t ns)
{
    const int place = agenda->places[who];
    if (ns != NEVER) {
        settle(agenda, place ? place : ++agenda->count, (struct appointment){ns, who});
    } else if (place) {
        agenda->places[who] = 0;
        if (place < agenda->count--)
            settle(agenda, place, agenda->heap[agenda->count + 1]);
    }
}
