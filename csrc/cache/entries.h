/* Entries that many processes add to one file in memory and find there, without a lock.
 *
 * The file holds a header, the levels of an index, and the entries. Nothing in it is ever changed
 * or freed. A writer reserves room with one atomic step, writes its entry there, and then publishes
 * it with one atomic store. So a writer that is killed loses its own room and harms nothing else.
 *
 * Entries are written by system calls, and a level is allocated before anyone looks at it. So a
 * lack of memory is an error number, and never SIGBUS. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HEADER_BYTES 4096
#define ALIGNMENT 64
#define MOST_NOTE_BYTES 356

/* The file's maker writes the first two fields, and zeros for the rest of HEADER_BYTES. */
typedef struct {
    uint64_t limit;         /* of the levels and the entries together, in bytes */
    uint64_t floor;         /* not used here: the free memory that writers leave to others */
    bool stopped;           /* not used here either: writers are asked to add no more */
    _Atomic uint64_t taken; /* the number of levels in the top byte, the entries' bytes below */
    _Atomic uint64_t count; /* of the places in the index that are spoken for */
} Header;

typedef struct {
    uint64_t position, tag;
} Key;

/* How an entry begins. Its payload follows the note, at the next multiple of ALIGNMENT. */
typedef struct {
    Key key;
    uint64_t size;
    uint32_t note_size;
    char note[MOST_NOTE_BYTES];
} Head;

/* One process's view of the file. Calls that take it without `const` must not overlap. */
typedef struct {
    int fd;
    Header *header; /* followed by `mapped_levels` levels */
    int mapped_levels, most_levels;
} Entries;

typedef struct {
    uint64_t offset;
    int level;
} Place;

bool entries_open(Entries *entries, int fd);
void entries_close(Entries *entries);
uint64_t entries_bytes(const Entries *entries);
uint64_t entry_bytes(uint64_t note_size, uint64_t size);
bool entries_have_room(const Entries *entries, uint64_t bytes);

/* Where the first entry lies. */
uint64_t entries_start(const Entries *entries);

/* The offset of the payload, or 0. */
uint64_t entries_find(Entries *entries, Key key, Head *head);

/* The three steps of adding an entry. */
bool entries_reserve(Entries *entries, const Head *head, Place *place);
bool entry_write(int fd, Place place, const Head *head, const void *payload);
void entries_publish(Entries *entries, Place place, Key key);
