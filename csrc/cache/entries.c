#define _GNU_SOURCE
#include "entries.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each level is a hash table as large as all that lies before it in the file. New entries go to the
 * last one, so the index grows with its entries and nothing is ever moved. These hold 89 million.
 */
#define MOST_LEVELS 18
#define LEVELS_SHIFT 56
/* A slot is zero, or part of a key's tag above an entry's offset in units of ALIGNMENT. */
#define OFFSET_MASK ((UINT64_C(1) << 40) - 1)
#define MOST_BYTES (UINT64_C(1) << 45)

typedef _Atomic uint64_t Slot;

/* Where that level begins, and its size. */
static uint64_t level_bytes(int level) {
    return (uint64_t)HEADER_BYTES << level;
}

static uint64_t slot_count(int level) {
    return level_bytes(level) / sizeof(Slot);
}

static Slot *slots_of(const Entries *entries, int level) {
    return (Slot *)((char *)entries->header + level_bytes(level));
}

static int levels_in(uint64_t taken) {
    return (int)(taken >> LEVELS_SHIFT);
}

static uint64_t entry_bytes_in(uint64_t taken) {
    return taken & ((UINT64_C(1) << LEVELS_SHIFT) - 1);
}

static uint64_t bytes_in(uint64_t taken) {
    return level_bytes(levels_in(taken)) - HEADER_BYTES + entry_bytes_in(taken);
}

static uint64_t aligned(uint64_t size) {
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static uint64_t head_bytes(uint64_t note_size) {
    return aligned(offsetof(Head, note) + note_size);
}

uint64_t entry_bytes(uint64_t note_size, uint64_t size) {
    return head_bytes(note_size) + aligned(size);
}

/* The level of the entry with that number. Each is filled to two thirds. */
static int level_for(uint64_t number) {
    int level = 0;
    for (uint64_t held; number >= (held = slot_count(level) * 2 / 3); level++)
        number -= held;
    return level;
}

/* What `taken` becomes with an entry of that size in that level, or 0 if there is no room. */
static uint64_t after_adding(const Entries *entries, uint64_t taken, int level, uint64_t bytes) {
    if (level >= entries->most_levels || bytes > MOST_BYTES)
        return 0;
    uint64_t levels = level < levels_in(taken) ? levels_in(taken) : level + 1;
    uint64_t after = levels << LEVELS_SHIFT | (entry_bytes_in(taken) + bytes);
    return bytes_in(after) <= entries->header->limit && bytes_in(after) <= MOST_BYTES ? after : 0;
}

static bool map_levels(Entries *entries, int levels) {
    if (entries->header && levels <= entries->mapped_levels)
        return true;
    void *base =
        mmap(NULL, level_bytes(levels), PROT_READ | PROT_WRITE, MAP_SHARED, entries->fd, 0);
    if (base == MAP_FAILED)
        return false;
    entries_close(entries);
    entries->header = base;
    entries->mapped_levels = levels;
    return true;
}

/* It changes no byte, so several writers may do it at once. */
static bool allocate_level(const Entries *entries, int level) {
#ifdef __linux__
    return !(errno = posix_fallocate(entries->fd, level_bytes(level), level_bytes(level)));
#else
    /* There the file is on a disk, and a level needs only to lie before its end. */
    (void)level;
    return pwrite(entries->fd, "", 1, level_bytes(entries->most_levels) + ALIGNMENT - 1) == 1;
#endif
}

bool entries_open(Entries *entries, int fd) {
    *entries = (Entries){.fd = fd};
    if (!map_levels(entries, 0))
        return false;
    while (entries->most_levels < MOST_LEVELS &&
           level_bytes(entries->most_levels) <= entries->header->limit)
        entries->most_levels++;
    return true;
}

void entries_close(Entries *entries) {
    if (entries->header)
        munmap(entries->header, level_bytes(entries->mapped_levels));
    entries->header = NULL;
}

uint64_t entries_bytes(const Entries *entries) {
    return bytes_in(entries->header->taken);
}

uint64_t entries_start(const Entries *entries) {
    return level_bytes(entries->most_levels) + ALIGNMENT;
}

bool entries_have_room(const Entries *entries, uint64_t bytes) {
    const Header *header = entries->header;
    return after_adding(entries, header->taken, level_for(header->count), bytes) != 0;
}

static bool read_head(int fd, uint64_t offset, Key key, Head *head) {
    ssize_t got = pread(fd, head, sizeof *head, (off_t)offset);
    return got >= (ssize_t)offsetof(Head, note) && !memcmp(&head->key, &key, sizeof key) &&
           head->note_size <= got - offsetof(Head, note);
}

uint64_t entries_find(Entries *entries, Key key, Head *head) {
    map_levels(entries, levels_in(entries->header->taken)); /* else the older ones must do */
    for (int level = entries->mapped_levels - 1; level >= 0; level--) {
        Slot *slots = slots_of(entries, level);
        uint64_t mask = slot_count(level) - 1, slot;
        for (uint64_t at = key.position; (slot = slots[at & mask]); at++) {
            uint64_t offset = (slot & OFFSET_MASK) * ALIGNMENT;
            if ((slot ^ key.tag) <= OFFSET_MASK && read_head(entries->fd, offset, key, head))
                return offset + head_bytes(head->note_size);
        }
    }
    return 0;
}

bool entries_reserve(Entries *entries, const Head *head, Place *place) {
    uint64_t bytes = entry_bytes(head->note_size, head->size), after;
    int level = level_for(entries->header->count++);
    uint64_t taken = entries->header->taken;
    if (!after_adding(entries, taken, level, bytes))
        return false;
    for (int missing = levels_in(taken); missing <= level; missing++)
        if (!allocate_level(entries, missing))
            return false;
    if (!map_levels(entries, level + 1))
        return false;
    do {
        if (!(after = after_adding(entries, taken, level, bytes)))
            return false;
    } while (!atomic_compare_exchange_weak(&entries->header->taken, &taken, after));
    *place = (Place){entries_start(entries) + entry_bytes_in(taken), level};
    return true;
}

static bool write_all(int fd, const char *data, uint64_t size, uint64_t offset) {
    while (size) {
        ssize_t written = pwrite(fd, data, size, (off_t)offset);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return false;
        data += written, offset += written, size -= written;
    }
    return true;
}

bool entry_write(int fd, Place place, const Head *head, const void *payload) {
    return write_all(fd, (const char *)head, offsetof(Head, note) + head->note_size,
                     place.offset) &&
           write_all(fd, payload, head->size, place.offset + head_bytes(head->note_size));
}

void entries_publish(Entries *entries, Place place, Key key) {
    Slot *slots = slots_of(entries, place.level);
    uint64_t mask = slot_count(place.level) - 1;
    uint64_t slot = (key.tag & ~OFFSET_MASK) | place.offset / ALIGNMENT;
    for (uint64_t at = key.position;; at++) {
        uint64_t empty = 0;
        if (atomic_compare_exchange_strong(&slots[at & mask], &empty, slot))
            return;
    }
}
